kernel void add(global float *values, float amount, uint count) {
    size_t at = get_global_id(0);
    if (at < count) values[at] += amount;
}
