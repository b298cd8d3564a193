extern "C" __global__ void add(float *values, float amount, unsigned count) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < count) values[at] += amount;
}
