/* Kernels that pass over their matrices once: dropout and activations. */
#include "trainer/device/cuda/kernels.cuh"

static __global__ void add_dropout(const AddDropoutArgs args, const Rows rows)
{
    auto [token, column] = own_pack(args.x.columns);

    if (token >= args.x.rows)
        return;

    Pack values = load_pack(args.x, token, column);
    if (args.dropout.threshold) {
        Dropout dropout =
            dropout_within(dropout_within(args.dropout, rows.first + rows.row_of[token]), rows.positions[token]);

        FOR_PACK (i)
            values.at[i] *= dropout_factor(dropout, (uint32_t)column + i);
    }
    if (args.factor)
        values = values * args.factor;
    if (args.residual.data)
        values = values + load_pack(args.residual, token, column);
    store_pack(args.y, token, column, values);
}

void cuda_add_dropout(Device *device, const AddDropoutArgs *args)
{
    launch_threads(device, add_dropout, packs_in(args->x), *args, args->dropout.threshold ? *args->rows : Rows{});
}

struct ActivatedPack {
    Pack values, slopes;
};

template <Activated (*function)(float)> DEVICE ActivatedPack map_activation(const Pack &x)
{
    ActivatedPack result;

    FOR_PACK (i) {
        Activated activated = function(x.at[i]);

        result.values.at[i] = activated.value;
        result.slopes.at[i] = activated.slope;
    }
    return result;
}

DEVICE ActivatedPack evaluate(Activation activation, const Pack &x)
{
    switch (activation) {
    case ACTIVATION_GELU_TANH:
        return map_activation<scalar_gelu_tanh>(x);
    case ACTIVATION_GELU_ERF:
        return map_activation<scalar_gelu_erf>(x);
    case ACTIVATION_SILU:
        return map_activation<scalar_silu>(x);
    case ACTIVATION_RELU:
        return map_activation<scalar_relu>(x);
    case ACTIVATION_TANH:
        return map_activation<scalar_tanh>(x);
    }
    __builtin_unreachable();
}

static __global__ void activate(const ActivateArgs args)
{
    auto [row, column] = own_pack(args.x.columns);

    if (row >= args.x.rows)
        return;

    Pack values = evaluate(args.activation, load_pack(args.x, row, column)).values;
    if (args.factor.data)
        values = values * load_pack(args.factor, row, column);
    store_pack(args.y, row, column, values);
}

static __global__ void activate_backward(const ActivateArgs args)
{
    auto [row, column] = own_pack(args.x.columns);

    if (row >= args.x.rows)
        return;

    Pack x = load_pack(args.x, row, column), dy = load_pack(args.dy, row, column);
    ActivatedPack activated = evaluate(args.activation, x);
    Pack dx = activated.slopes * dy;
    if (args.factor.data) {
        dx = dx * load_pack(args.factor, row, column);
        store_pack(args.dfactor, row, column, activated.values * dy);
    }
    store_pack(args.dx, row, column, dx);
}

void cuda_activate(Device *device, const ActivateArgs *args)
{
    launch_threads(device, activate, packs_in(args->x), *args);
}

void cuda_activate_backward(Device *device, const ActivateArgs *args)
{
    launch_threads(device, activate_backward, packs_in(args->x), *args);
}
