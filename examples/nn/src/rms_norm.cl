#define THREADS 256

// One work-group for each row.
kernel void rms_norm(global const float *x, global const float *weight, global float *y,
                     ulong length, float eps) {
    local float sums[THREADS];
    size_t id = get_local_id(0);
    x += get_group_id(0) * length;
    y += get_group_id(0) * length;

    float sum = 0;
    for (ulong at = id; at < length; at += THREADS) sum += x[at] * x[at];
    sums[id] = sum;
    for (size_t width = THREADS / 2; width > 0; width /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < width) sums[id] += sums[id + width];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    float scale = rsqrt(sums[0] / length + eps);
    for (ulong at = id; at < length; at += THREADS) y[at] = x[at] * scale * weight[at];
}
