// The transport over Gloo's TCP connections between every two ranks.
#include "trainer/comm/transport.h"

#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <map>
#include <stdexcept>

namespace
{

// A slow peer is no failure: the controller decides what is a hang. In milliseconds, this still fits an int.
constexpr std::chrono::hours timeout{24 * 20};

// While Gloo connects, every rank sets one key, then reads the others'. So each `set` gathers all ranks' entries.
class GatheringStore : public gloo::rendezvous::Store
{
  public:
    explicit GatheringStore(Rendezvous *rendezvous) : rendezvous_(rendezvous)
    {
    }

    void set(const std::string &key, const std::vector<char> &data) override
    {
        std::string entry = key + '\0' + std::string(data.begin(), data.end());
        g_autoptr(GError) error = nullptr;
        g_autoptr(GPtrArray) entries = rendezvous_gather(rendezvous_, entry.data(), entry.size(), &error);

        if (!entries)
            throw gloo::IoException(error->message);
        for (guint i = 0; i < entries->len; i++) {
            gsize size = 0;
            auto *begin = static_cast<const char *>(g_bytes_get_data(static_cast<GBytes *>(entries->pdata[i]), &size));
            std::string name(begin, strnlen(begin, size));

            values_[name].assign(begin + std::min(name.size() + 1, size), begin + size);
        }
    }

    std::vector<char> get(const std::string &key) override
    {
        return values_.at(key);
    }

    void wait(const std::vector<std::string> &keys) override
    {
    }

  private:
    Rendezvous *rendezvous_;
    std::map<std::string, std::vector<char>> values_;
};

using GlooBuffer = std::unique_ptr<gloo::transport::UnboundBuffer>;

struct GlooTransport : Transport {
    explicit GlooTransport(const Transport &table)
        : Transport(table), context(rank, world_size), send_buffers(new char[buffer_bytes * world_size])
    {
    }

    gloo::rendezvous::Context context;
    std::unique_ptr<char[]> send_buffers; // They are not initialized, so they take no memory unless they are used.
    uint64_t slot = 0;
    // After a failure Gloo's own thread may still use these, so they are kept.
    std::vector<GlooBuffer> sending, receiving;
};

void *send_buffer(Transport *transport, int rank)
{
    return &static_cast<GlooTransport *>(transport)->send_buffers[rank * transport->buffer_bytes];
}

bool all_to_all(Transport *transport, const Buffer *sent, Buffer *received, GError **error)
{
    auto &self = *static_cast<GlooTransport *>(transport);
    uint64_t slot = self.slot++;

    try {
        // Each rank starts with the ranks next to it, so that no link takes all the traffic at once.
        for (int distance = 1; distance < self.world_size; distance++) {
            int from = (self.rank + self.world_size - distance) % self.world_size;
            int to = (self.rank + distance) % self.world_size;

            if (received[from].bytes > 0) {
                self.receiving.push_back(self.context.createUnboundBuffer(received[from].data, received[from].bytes));
                self.receiving.back()->recv(from, slot);
            }
            if (sent[to].bytes > 0) {
                self.sending.push_back(self.context.createUnboundBuffer(sent[to].data, sent[to].bytes));
                self.sending.back()->send(to, slot);
            }
        }
        for (const GlooBuffer &buffer : self.receiving)
            buffer->waitRecv();
        for (const GlooBuffer &buffer : self.sending)
            buffer->waitSend();
    } catch (const std::exception &failure) {
        return fail(error, SPIN_ERROR_UNREACHABLE, "a peer is lost: %s", failure.what());
    }
    self.receiving.clear();
    self.sending.clear();
    return true;
}

void close_transport(Transport *transport)
{
    delete static_cast<GlooTransport *>(transport);
}

} // namespace

Transport *transport_gloo(Rendezvous *rendezvous, const ProcessGroup *group, size_t buffer_bytes, GError **error)
{
    try {
        auto device = gloo::transport::tcp::CreateDevice(rendezvous_own_address(rendezvous));
        auto transport = std::make_unique<GlooTransport>(
            Transport{send_buffer, all_to_all, close_transport, group->rank, group->world_size, buffer_bytes});
        GatheringStore store(rendezvous);

        transport->context.setTimeout(timeout);
        transport->context.connectFullMesh(store, device);
        return transport.release();
    } catch (const gloo::IoException &failure) {
        fail(error, SPIN_ERROR_UNREACHABLE, "cannot connect to the other ranks: %s", failure.what());
    } catch (const std::exception &failure) {
        fail(error, SPIN_ERROR_SYSTEM, "cannot set up Gloo on %s: %s", rendezvous_own_address(rendezvous),
             failure.what());
    }
    return nullptr;
}
