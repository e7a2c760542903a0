#include "trainer/comm/mesh.h"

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

using Buffer = std::unique_ptr<gloo::transport::UnboundBuffer>;

} // namespace

struct Mesh {
    Mesh(int rank, int world_size) : context(rank, world_size)
    {
    }

    gloo::rendezvous::Context context;
    uint64_t slot = 0;
    // After a failure Gloo's own thread may still use these, so they are kept.
    std::vector<Buffer> sending, receiving;
};

Mesh *mesh_connect(Rendezvous *rendezvous, int rank, int world_size, GError **error)
{
    try {
        auto device = gloo::transport::tcp::CreateDevice(rendezvous_own_address(rendezvous));
        auto mesh = std::make_unique<Mesh>(rank, world_size);
        GatheringStore store(rendezvous);

        mesh->context.setTimeout(timeout);
        mesh->context.connectFullMesh(store, device);
        return mesh.release();
    } catch (const gloo::IoException &failure) {
        fail(error, SPIN_ERROR_UNREACHABLE, "cannot connect to the other ranks: %s", failure.what());
    } catch (const std::exception &failure) {
        fail(error, SPIN_ERROR_SYSTEM, "cannot set up Gloo on %s: %s", rendezvous_own_address(rendezvous),
             failure.what());
    }
    return nullptr;
}

void mesh_free(Mesh *mesh)
{
    delete mesh;
}

bool mesh_exchange(Mesh *mesh, const Parcel *outgoing, const Parcel *incoming, GError **error)
{
    gloo::Context &context = mesh->context;
    uint64_t slot = mesh->slot++;

    try {
        // Each rank starts with its own neighbours, so that no link takes all the traffic at once.
        for (int distance = 1; distance < context.size; distance++) {
            int from = (context.rank + context.size - distance) % context.size;
            int to = (context.rank + distance) % context.size;

            if (incoming[from].bytes > 0) {
                mesh->receiving.push_back(context.createUnboundBuffer(incoming[from].data, incoming[from].bytes));
                mesh->receiving.back()->recv(from, slot);
            }
            if (outgoing[to].bytes > 0) {
                mesh->sending.push_back(context.createUnboundBuffer(outgoing[to].data, outgoing[to].bytes));
                mesh->sending.back()->send(to, slot);
            }
        }
        for (const Buffer &buffer : mesh->receiving)
            buffer->waitRecv();
        for (const Buffer &buffer : mesh->sending)
            buffer->waitSend();
    } catch (const std::exception &failure) {
        return fail(error, SPIN_ERROR_UNREACHABLE, "a peer is lost: %s", failure.what());
    }
    mesh->receiving.clear();
    mesh->sending.clear();
    return true;
}
