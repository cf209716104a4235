"""An example kernel with several results: all of them are checked."""


def native_layer_norm__default_kernel_impl(x, normalized_shape, weight, bias, eps):
    dimensions = tuple(range(-len(normalized_shape), 0))
    mean = x.mean(dimensions, keepdim=True)
    result = x - mean
    inverse_deviation = result.square().mean(dimensions, keepdim=True).add_(eps).rsqrt_()
    result.mul_(inverse_deviation)
    if weight is not None:
        result.mul_(weight)
    if bias is not None:
        result.add_(bias)
    return result, mean, inverse_deviation
