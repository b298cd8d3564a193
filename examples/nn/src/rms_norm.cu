#define THREADS 256
#define WARP 32

__device__ float square(float x) { return x * x; }
__device__ float square(float4 x) { return x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w; }
__device__ float scaled(float x, float scale, float weight) { return x * scale * weight; }
__device__ float4 scaled(float4 x, float scale, float4 weight) {
    return {x.x * scale * weight.x, x.y * scale * weight.y, x.z * scale * weight.z, x.w * scale * weight.w};
}

// Every thread of the block gets the sum.
__device__ float sum_over_block(float sum) {
    __shared__ float sums[THREADS / WARP];
    for (int step = WARP / 2; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % WARP == 0) sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    sum = 0;
    for (float part : sums) sum += part;
    return sum;
}

// The second pass finds the row in the cache.
template <class Pack>
__device__ void normalise(const Pack *x, const Pack *weight, Pack *y, size_t length, float eps) {
    size_t packs = length / (sizeof(Pack) / sizeof(float));
    float sum = 0;
#pragma unroll 4
    for (size_t at = threadIdx.x; at < packs; at += THREADS) sum += square(x[at]);
    float scale = rsqrtf(sum_over_block(sum) / length + eps);
    for (size_t at = threadIdx.x; at < packs; at += THREADS) y[at] = scaled(x[at], scale, weight[at]);
}

// One block for each row.
extern "C" __global__ void rms_norm(const float *x, const float *weight, float *y,
                                    unsigned long long length, float eps) {
    x += blockIdx.x * length;
    y += blockIdx.x * length;
    if (((size_t)x | (size_t)weight | (size_t)y | length * sizeof(float)) % sizeof(float4) == 0)
        normalise((const float4 *)x, (const float4 *)weight, (float4 *)y, length, eps);
    else
        normalise(x, weight, y, length, eps);
}
