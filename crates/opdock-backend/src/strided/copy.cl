typedef struct {
    long count, rank, word, compares, source_offset, earlier_offset, destination_offset;
    struct { long size, source_step, destination_step; } axes[12];
} Layout;

#define COPY(Word) { \
    Word value = *(global const Word *)(source + layout.source_offset + from); \
    if (!layout.compares || value != *(global const Word *)(earlier + layout.earlier_offset + from)) \
        *(global Word *)(destination + layout.destination_offset + to) = value; }

kernel void copy(global const uchar *source, global const uchar *earlier, global uchar *destination,
                 Layout layout) {
    for (long at = get_global_id(0); at < layout.count; at += get_global_size(0)) {
        long rest = at, from = 0, to = 0;
        for (int axis = 0; axis < layout.rank; axis++) {
            long index = rest % layout.axes[axis].size;
            rest /= layout.axes[axis].size;
            from += index * layout.axes[axis].source_step;
            to += index * layout.axes[axis].destination_step;
        }
        if (layout.word == 1) COPY(uchar)
        else if (layout.word == 2) COPY(ushort)
        else if (layout.word == 4) COPY(uint)
        else COPY(ulong)
    }
}
