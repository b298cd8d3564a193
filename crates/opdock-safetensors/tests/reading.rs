//! Tensors from files that are written here byte by byte.

use opdock_core::{DType, Result, Tensor};
use opdock_safetensors::Reader;
use opdock_testkit::{assert_fails, is_own_process, scratch};
use serde_json::{Map, Value, json};
use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

/// A name, a dtype, a shape and the bytes. A `U8` tensor may give only its last bytes.
type Stored<'a> = (&'a str, &'a str, &'a [usize], &'a [u8]);

/// Writes a file whose data starts `shift` bytes past a multiple of 8.
fn write(path: &Path, shift: usize, tensors: &[Stored<'_>]) {
    let size = |(_, dtype, shape, bytes): &Stored<'_>| match *dtype {
        "U8" => shape.iter().product(),
        _ => bytes.len(),
    };
    let (mut header, mut end) = (Map::new(), 0);
    for tensor @ (name, dtype, shape, _) in tensors {
        let offsets = [end, end + size(tensor)];
        let entry = json!({"dtype": dtype, "shape": shape, "data_offsets": offsets});
        header.insert((*name).to_owned(), entry);
        end = offsets[1];
    }
    let mut header = Value::from(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8) + shift, b' ');
    let mut file = File::create(path).unwrap();
    file.write_all(&[&(header.len() as u64).to_le_bytes()[..], &header].concat()).unwrap();
    for tensor in tensors {
        file.seek(SeekFrom::Current((size(tensor) - tensor.3.len()) as i64)).unwrap();
        file.write_all(tensor.3).unwrap();
    }
}

fn write_byte(path: &Path, name: &str, byte: u8) {
    write(path, 0, &[(name, "U8", &[1], &[byte])]);
}

fn write_index(path: &Path, weight_map: Value) {
    fs::write(path, json!({"weight_map": weight_map}).to_string()).unwrap();
}

fn bytes(tensor: Result<Tensor>) -> Vec<u8> {
    tensor.unwrap().as_bytes().unwrap().to_vec()
}

/// The addresses of each mapping of a file under `path`.
#[cfg(target_os = "linux")]
fn mappings(path: &Path) -> Vec<std::ops::Range<usize>> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let range = |line: &str| {
        let mut ends = line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
        ends.next().unwrap()..ends.next().unwrap()
    };
    maps.lines().filter(|line| line.contains(path.to_str().unwrap())).map(range).collect()
}

#[test]
fn a_tensor_is_read_only_and_outlives_its_reader_and_its_file() -> Result<()> {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    let numbers = [1.5f32, -2.0].map(f32::to_le_bytes).concat();
    write(&path, 0, &[("w", "F32", &[1, 2], &numbers), ("b", "BF16", &[], &[0x80, 0x3f])]);
    let reader = Reader::open(&path)?;
    assert_eq!(reader.names(), ["b", "w"]);
    assert_eq!(reader.get("b")?.dtype(), DType::BF16);
    assert_fails(reader.get("x"), &["m.safetensors: it has no tensor `x`"]);

    let (mut mapped, mut copied) = (reader.get("w")?, reader.read("w")?);
    copied.as_mut_slice::<f32>()?[0] = 7.0;
    drop(reader);
    #[cfg(target_os = "linux")]
    assert!(mappings(&path)[0].contains(&mapped.data_ptr().addr()));
    #[cfg(unix)]
    fs::remove_file(&path)?;
    assert_eq!((mapped.shape(), mapped.as_slice::<f32>()?), (&[1, 2][..], &[1.5, -2.0][..]));
    assert_fails(mapped.as_mut_slice::<f32>(), &["read-only"]);
    drop(mapped);
    #[cfg(target_os = "linux")]
    assert!(mappings(&path).is_empty());
    Ok(())
}

#[test]
fn misaligned_empty_and_odd_tensors_arrive_usable() -> Result<()> {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    for shift in 0..8 {
        let tensors: [Stored<'_>; 6] = [
            ("number", "I64", &[1], &(-5i64).to_le_bytes()),
            ("bools", "BOOL", &[2], &[0, 1]),
            ("odd", "BOOL", &[3], &[0, 2, 255]),
            ("short", "F32", &[2], &[0; 4]),
            ("vast", "F32", &[0, usize::MAX], &[]),
            ("empty", "F32", &[3, 0], &[]),
        ];
        write(&path, shift, &tensors);
        let reader = Reader::open(&path)?;
        for take in [Reader::get, Reader::read] {
            assert_eq!(take(&reader, "number")?.as_slice::<i64>()?, [-5]);
            assert_eq!(take(&reader, "bools")?.as_slice::<bool>()?, [false, true]);
            assert_eq!(take(&reader, "odd")?.as_slice::<bool>()?, [false, true, true]);
            assert_eq!(take(&reader, "empty")?.shape(), [3, 0]);
            assert_fails(take(&reader, "short"), &["not float32 of shape [2]"]);
            assert!(take(&reader, "vast").is_err());
        }
        for name in ["number", "odd", "empty"] {
            assert!(reader.get(name)?.is_read_only());
        }
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn thousands_of_tensors_take_few_mappings_and_no_descriptors() -> Result<()> {
    if !is_own_process(&[]) {
        return Ok(());
    }
    let (folder, mut index) = (scratch(), Map::new());
    for shard in 0..20u8 {
        let (file, byte) = (format!("{shard}.safetensors"), [shard]);
        let names: Vec<_> = (0..500).map(|at| format!("{shard}.{at}")).collect();
        let tensors: Vec<_> = names.iter().map(|it| (&**it, "U8", &[1][..], &byte[..])).collect();
        write(&folder.path().join(&file), 0, &tensors);
        index.extend(names.into_iter().map(|name| (name, json!(file))));
    }
    write_index(&folder.path().join("model.safetensors.index.json"), index.into());
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    std::env::set_current_dir(&folder)?;
    let reader = Reader::open(".")?;
    std::env::set_current_dir("/")?;
    let names = reader.names();
    let tensors = names.iter().map(|name| reader.get(name)).collect::<Result<Vec<_>>>()?;
    assert_eq!((tensors.len(), mappings(folder.path()).len()), (10_000, 20));
    assert_eq!(descriptors(), before);
    for (name, tensor) in names.iter().zip(tensors) {
        assert!(name.starts_with(&format!("{}.", tensor.as_bytes()?[0])));
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_huge_file_is_mapped_in_part_under_a_limit_on_address_space() -> Result<()> {
    if !is_own_process(&[]) {
        return Ok(());
    }
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    let tensors: [Stored<'_>; 4] = [
        ("first", "U8", &[1], &[1]),
        ("wide", "U8", &[130 << 20], &[2]),
        ("huge", "U8", &[10 << 30], &[3]),
        ("last", "U8", &[1], &[4]),
    ];
    write(&path, 0, &tensors);
    let reader = Reader::open(&path)?;
    let leave_room = |room: u64| {
        let sizes = fs::read_to_string("/proc/self/status").unwrap();
        let mut words = sizes.split_whitespace().skip_while(|word| *word != "VmSize:");
        let limit = (words.nth(1).unwrap().parse::<u64>().unwrap() << 10) + room;
        // SAFETY: the pointer is to a whole `rlimit`.
        unsafe {
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: limit, rlim_max: limit })
        };
    };
    assert_eq!(reader.get("huge")?.as_bytes()?.last(), Some(&3));
    leave_room(200 << 20);
    assert_eq!(reader.get("wide")?.as_bytes()?.last(), Some(&2));
    for room in [150 << 20, 16 << 20] {
        leave_room(room);
        assert_eq!([bytes(reader.get("first")), bytes(reader.get("last"))], [[1], [4]]);
        assert_eq!(reader.get("huge").unwrap_err().kind(), "MemoryError");
    }
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_folder_gives_its_model_through_the_links_of_a_cache() -> Result<()> {
    let folder = scratch();
    let [blobs, model] = ["blobs", "snapshot"].map(|name| folder.path().join(name));
    [&blobs, &model].into_iter().try_for_each(fs::create_dir)?;
    let link = |name: &str| {
        let blob = name.replace('.', "");
        std::os::unix::fs::symlink(format!("../blobs/{blob}"), model.join(name)).unwrap();
        blobs.join(blob)
    };
    let value = || bytes(Reader::open(&model).and_then(|reader| reader.get("w")));
    assert_fails(Reader::open(&model), &["snapshot: it has no file that ends in"]);
    write_byte(&link("1.safetensors"), "w", 1);
    assert_eq!(value(), [1]);
    write_byte(&link("2.safetensors"), "w", 2);
    assert_fails(Reader::open(&model), &["`1.safetensors`, `2.safetensors`", "open one"]);
    write_index(&link("a.safetensors.index.json"), json!({"w": "2.safetensors"}));
    assert_eq!(value(), [2]);
    write_index(&link("model.safetensors.index.json"), json!({"w": "./1.safetensors"}));
    assert_eq!(value(), [1]);
    let blob = link("model.safetensors");
    assert_fails(Reader::open(&model), &["snapshot/model.safetensors: No such file"]);
    write_byte(&blob, "w", 3);
    assert_eq!(value(), [3]);
    Ok(())
}

#[test]
fn a_wrong_index_is_explained() -> Result<()> {
    let folder = scratch();
    let [index, shard] = ["index.json", "1.safetensors"].map(|name| folder.path().join(name));
    write_byte(&shard, "a", 1);
    write_index(&index, json!({"a": "1.safetensors", "b": "1.safetensors", "c": "gone", "d": ""}));
    let reader = Reader::open(&index)?;
    assert_eq!(bytes(reader.get("a")), [1]);
    assert_fails(
        reader.get("b"),
        &["index.json: its shard", "1.safetensors: it has no tensor `b`"],
    );
    assert_eq!(reader.get("c").unwrap_err().kind(), "FileNotFoundError");
    assert_fails(reader.get("d"), &["not a regular file"]);
    for outside in ["../1.safetensors", "a/../../1.safetensors", shard.to_str().unwrap()] {
        write_index(&index, json!({"a": outside}));
        assert_fails(Reader::open(&index), &["`a`", "must stay in the index's folder"]);
    }
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_reader_never_gives_a_tensor_of_a_later_file() -> Result<()> {
    let folder = scratch();
    let [index, shard, new] = ["i.json", "shard", "new"].map(|name| folder.path().join(name));
    write_byte(&shard, "w", 1);
    write_index(&index, json!({"w": "shard"}));
    let [alone, unused, used] = [&shard, &index, &index].map(|path| Reader::open(path).unwrap());
    let mapped = used.get("w");
    write_byte(&new, "w", 2);
    File::options().write(true).open(&new)?.set_modified(shard.metadata()?.modified()?)?;
    fs::rename(&new, &shard)?;
    assert_eq!([bytes(mapped), bytes(alone.get("w")), bytes(alone.read("w"))], [[1]; 3]);
    for reader in [unused, used] {
        assert_fails(reader.get("w"), &["shard: it has changed since it was opened"]);
        assert_fails(reader.read("w"), &["has changed"]);
    }

    let reader = Reader::open(&shard)?;
    let copied = reader.read("w");
    File::create(&shard)?;
    assert_fails(reader.get("w"), &["has changed"]);
    assert_eq!(bytes(copied), [2]);
    Ok(())
}
