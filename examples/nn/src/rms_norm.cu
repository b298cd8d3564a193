#define THREADS 128

// One block for each row.
extern "C" __global__ void rms_norm(const float *x, const float *weight, float *y,
                                    unsigned long long length, float eps) {
    __shared__ float sums[THREADS];
    unsigned id = threadIdx.x;
    x += blockIdx.x * length;
    y += blockIdx.x * length;

    float sum = 0;
    for (size_t at = id; at < length; at += THREADS) sum += x[at] * x[at];
    sums[id] = sum;
    for (unsigned width = THREADS / 2; width > 0; width /= 2) {
        __syncthreads();
        if (id < width) sums[id] += sums[id + width];
    }
    __syncthreads();

    float scale = rsqrtf(sums[0] / length + eps);
    for (size_t at = id; at < length; at += THREADS) y[at] = x[at] * scale * weight[at];
}
