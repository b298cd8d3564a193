//! The symbols of Mach-O and PE, which record no size or type, so these are inferred from sections.

use super::source::MAX_TABLE_BYTES;
use super::{Role, Symbol};
use opdock_core::{Result, ensure};
use std::ops::Range;

pub(super) struct Section {
    pub(super) addresses: Range<u64>,
    /// Where its first bytes are in the file. The rest are zeros.
    pub(super) in_file: Range<u64>,
    pub(super) is_writable: bool,
}

struct ListedSymbol {
    name: Range<usize>,
    role: Role,
    library: Option<usize>,
    offset: Option<u64>,
    size: usize,
}

#[derive(Default)]
pub(super) struct Listing {
    text: Vec<u8>,
    libraries: Vec<(Range<usize>, Role)>,
    entries: Vec<ListedSymbol>,
    pub(super) sections: Vec<Section>,
    /// The sorted addresses at which symbols start. A symbol's size reaches to the next one.
    pub(super) boundaries: Vec<u64>,
}

impl Listing {
    /// Stores a name, up to a limit: names may overlap, so their total can far exceed the file.
    fn keep(&mut self, name: &[u8]) -> Result<Range<usize>> {
        let range = self.text.len()..self.text.len() + name.len();
        ensure!(
            (range.end + size_of_val(&*self.entries)) as u64 <= MAX_TABLE_BYTES,
            OSError,
            "its symbols take over the limit of {MAX_TABLE_BYTES} bytes"
        );
        self.text.extend(name);
        Ok(range)
    }

    /// Returns the library's position.
    pub(super) fn add_library(&mut self, name: &[u8], role: Role) -> Result<usize> {
        let name = self.keep(name)?;
        self.libraries.push((name, role));
        Ok(self.libraries.len() - 1)
    }

    pub(super) fn import(&mut self, name: &[u8], role: Role, library: Option<usize>) -> Result<()> {
        let name = self.keep(name)?;
        self.entries.push(ListedSymbol { name, role, library, offset: None, size: 0 });
        Ok(())
    }

    /// `address` is `None` for a symbol that is passed on from another library.
    pub(super) fn export(&mut self, name: &[u8], address: Option<u64>) -> Result<()> {
        let name = self.keep(name)?;
        let mut entry =
            ListedSymbol { name, role: Role::Defined, library: None, offset: None, size: 0 };
        if let Some(address) = address
            && let Some(section) = self.sections.iter().find(|it| it.addresses.contains(&address))
        {
            let next = self.boundaries.get(self.boundaries.partition_point(|at| *at <= address));
            let room = section.addresses.end.min(*next.unwrap_or(&u64::MAX)) - address;
            let offset = section.in_file.start.saturating_add(address - section.addresses.start);
            entry.offset = section.in_file.contains(&offset).then_some(offset);
            entry.size =
                entry.offset.map_or(room, |at| room.min(section.in_file.end - at)) as usize;
            if section.is_writable && room >= size_of::<usize>() as u64 {
                entry.role = Role::Pointer;
            }
        }
        self.entries.push(entry);
        Ok(())
    }

    pub(super) fn needed(&self) -> impl Iterator<Item = &[u8]> {
        let required = self.libraries.iter().filter(|(_, role)| *role == Role::Required);
        required.map(|(name, _)| &self.text[name.clone()])
    }

    pub(super) fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        let library = |at| self.libraries.get(at).map(|(name, _): &(Range<_>, _)| name.clone());
        self.entries.iter().map(move |entry| Symbol {
            name: &self.text[entry.name.clone()],
            size: entry.size,
            library: entry.library.and_then(library).map(|name| &self.text[name]),
            offset: entry.offset,
            role: entry.role,
        })
    }
}
