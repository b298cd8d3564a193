//! Compares and copies short byte strings, such as names, without a call into the C library.
//!
//! Two words that overlap cover any length from one word to two.

/// The first and the last `N` bytes, if they cover all of `bytes`.
#[inline(always)]
pub fn ends<const N: usize>(bytes: &[u8]) -> Option<[[u8; N]; 2]> {
    (bytes.len() <= 2 * N).then(|| Some([*bytes.first_chunk()?, *bytes.last_chunk()?]))?
}

/// Like `a == b`.
#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    if a.len() != b.len() {
        false
    } else if let (Some(a), Some(b)) = (ends::<16>(a), ends(b)) {
        a[0] == b[0] && a[1] == b[1]
    } else if let (Some(a), Some(b)) = (ends::<8>(a), ends(b)) {
        a[0] == b[0] && a[1] == b[1]
    } else {
        a == b
    }
}

/// # Safety
/// `target` has room for `bytes`, and does not overlap them.
#[inline(always)]
pub(super) unsafe fn copy_bytes(target: *mut u8, bytes: &[u8]) {
    // SAFETY: every write is within the first `bytes.len()` bytes of `target`.
    unsafe {
        let end = target.add(bytes.len());
        if let Some([first, last]) = ends::<16>(bytes) {
            target.cast::<[u8; 16]>().write(first);
            end.cast::<[u8; 16]>().sub(1).write(last);
        } else if let Some([first, last]) = ends::<8>(bytes) {
            target.cast::<[u8; 8]>().write(first);
            end.cast::<[u8; 8]>().sub(1).write(last);
        } else {
            target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_every_length_is_copied_and_compared() {
        for len in 0..=40 {
            let bytes: Vec<u8> = (1..=len).collect();
            let mut copy = vec![0; bytes.len() + 1];
            // SAFETY: the copy is longer.
            unsafe { copy_bytes(copy.as_mut_ptr(), &bytes) };
            assert!(!same_bytes(&bytes, &copy));
            assert_eq!(copy.pop(), Some(0));
            assert_eq!(copy, bytes);
            assert!(same_bytes(&bytes, &copy));
            for at in 0..bytes.len() {
                copy[at] ^= 0x80;
                assert!(!same_bytes(&bytes, &copy), "byte {at} of {len}");
                copy[at] ^= 0x80;
            }
        }
    }
}
