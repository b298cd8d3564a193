//! The format of `__tvm_ffi__library_bin`, the tree of modules that a library embeds.
//!
//! Numbers are 64-bit little-endian, and lists and byte strings start with their length. After the
//! size of the whole come a list of offsets and a list of children: module `i` imports
//! `children[offsets[i]..offsets[i + 1]]`. Then each module has its kind and its saved bytes. The
//! kind `_lib` is the library itself, and has no bytes. Module 0 is the root.

use super::{Behaviour, behaviour, imports, reachable};
use opdock_core::{Context, Module, ModuleKind, Result, Value, ensure, error, fail};
use std::collections::HashMap;

/// The most modules, and the most imports between them, that one tree may have.
pub const MAX_MODULES: usize = 1 << 20;
const MAX_KIND_BYTES: usize = 256;
const THIS_LIBRARY: &str = "_lib";

/// A checked tree: it has a root, every import exists, and there is no cycle.
#[derive(Debug, PartialEq, Eq)]
pub struct Tree<'a> {
    /// The modules, the root first.
    pub nodes: Vec<Node<'a>>,
}

/// One embedded module.
#[derive(Debug, PartialEq, Eq)]
pub struct Node<'a> {
    /// The name of its kind.
    pub kind: &'a str,
    /// What its loader gets, or `None` for the library itself.
    pub payload: Option<&'a [u8]>,
    /// The positions of the modules that it imports.
    pub imports: Vec<usize>,
}

/// Reads the parts of embedded data, and fails rather than read past its end.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        let left = self.0.len();
        self.0.split_off(..count).ok_or_else(|| {
            error!(ValueError, "it is truncated: a length says {count} bytes, but {left} are left")
        })
    }

    fn number(&mut self) -> Result<usize> {
        Ok(usize::from_le_bytes(self.take(8)?.try_into().unwrap_or_default()))
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.number()?;
        self.take(length)
    }

    fn numbers(&mut self) -> Result<Vec<usize>> {
        let count = self.number()?;
        ensure!(
            count <= MAX_MODULES + 1,
            ValueError,
            "its import tree has {count} entries, over the limit of {MAX_MODULES}"
        );
        let (words, _) = self.take(8 * count)?.as_chunks();
        Ok(words.iter().copied().map(usize::from_le_bytes).collect())
    }
}

/// Reads embedded data, and copies none of the payloads. Fails with a `ValueError` if it is
/// truncated, over a limit, or not a valid [`Tree`].
pub fn parse(data: &[u8]) -> Result<Tree<'_>> {
    parse_tree(data).context(|| "its embedded data (__tvm_ffi__library_bin) is damaged")
}

fn parse_tree(data: &[u8]) -> Result<Tree<'_>> {
    let mut reader = Reader(Reader(data).bytes()?);
    let (offsets, children) = (reader.numbers()?, reader.numbers()?);
    ensure!(offsets.len() >= 2, ValueError, "its import tree has no modules");
    let count = offsets.len() - 1;
    let mut nodes = Vec::new();
    for (at, bounds) in offsets.windows(2).enumerate() {
        let Some(imports) = children.get(bounds[0]..bounds[1]) else {
            fail!(ValueError, "the children of module {at} are out of range");
        };
        if let Some(child) = imports.iter().find(|child| **child >= count) {
            fail!(
                ValueError,
                "module {at} imports child {child}, which is out of range for {count} modules"
            );
        }
        let kind = Some(reader.bytes()?).filter(|kind| kind.len() <= MAX_KIND_BYTES);
        let Some(kind) = kind.and_then(|kind| str::from_utf8(kind).ok()) else {
            fail!(
                ValueError,
                "the kind of module {at} is not a name of at most {MAX_KIND_BYTES} bytes"
            );
        };
        let payload = if kind == THIS_LIBRARY { None } else { Some(reader.bytes()?) };
        nodes.push(Node { kind, payload, imports: imports.to_vec() });
    }
    let libraries = nodes.iter().filter(|node| node.payload.is_none()).count();
    ensure!(
        libraries <= 1,
        ValueError,
        "its import tree names the library itself {libraries} times"
    );
    ensure!(is_acyclic(&nodes), ValueError, "its modules import each other in a cycle");
    Ok(Tree { nodes })
}

/// Removes modules that nothing imports, until none or only a cycle is left.
fn is_acyclic(nodes: &[Node<'_>]) -> bool {
    let mut importers = vec![0_usize; nodes.len()];
    nodes.iter().flat_map(|node| &node.imports).for_each(|&child| importers[child] += 1);
    let mut free: Vec<usize> = (0..nodes.len()).filter(|&at| importers[at] == 0).collect();
    while let Some(at) = free.pop() {
        for &child in &nodes[at].imports {
            importers[child] -= 1;
            if importers[child] == 0 {
                free.push(child);
            }
        }
    }
    importers.iter().all(|count| *count == 0)
}

impl Tree<'_> {
    /// The inverse of [`parse`].
    pub fn to_bytes(&self) -> Vec<u8> {
        let sized = |bytes: &[u8]| [&bytes.len().to_le_bytes(), bytes].concat();
        let list = |numbers: Vec<usize>| {
            [numbers.len()].into_iter().chain(numbers).flat_map(usize::to_le_bytes)
        };
        let (mut offsets, mut children, mut modules) = (vec![0], Vec::new(), Vec::new());
        for node in &self.nodes {
            children.extend(&node.imports);
            offsets.push(children.len());
            modules.extend(sized(node.kind.as_bytes()));
            modules.extend(node.payload.map(sized).unwrap_or_default());
        }
        sized(&list(offsets).chain(list(children)).chain(modules).collect::<Vec<u8>>())
    }
}

/// Saves `root` and all that it imports.
pub(crate) fn save(root: &Module) -> Result<Vec<u8>> {
    let modules: Vec<Module> = reachable(root).collect();
    let positions: HashMap<_, _> =
        modules.iter().zip(0..).map(|(module, at)| (module.as_object().as_raw(), at)).collect();
    let save_one = |module| match behaviour(module)? {
        Behaviour::Symbols(_) => Ok((THIS_LIBRARY.to_owned(), None)),
        Behaviour::Custom(custom) => match custom.save()? {
            None => fail!(RuntimeError, "a module of kind `{}` cannot be saved", custom.kind()),
            payload => Ok((custom.kind().to_owned(), payload)),
        },
    };
    let saved = modules.iter().map(save_one).collect::<Result<Vec<_>>>()?;
    let position = |import: &Value| positions.get(&import.as_object()?.as_raw()).copied();
    let nodes = modules.iter().zip(&saved).map(|(module, (kind, payload))| Node {
        kind,
        payload: payload.as_deref(),
        imports: imports(module).iter().filter_map(position).collect(),
    });
    let bytes = Tree { nodes: nodes.collect() }.to_bytes();
    parse_tree(&bytes).context(|| "the modules cannot be embedded")?;
    Ok(bytes)
}
