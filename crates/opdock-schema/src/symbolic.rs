//! Output shapes in terms of the caller's own symbols.

use crate::error::fail;
use crate::*;
use std::iter::zip;

fn substitute(dim: &Dim, values: &[Option<Dim>]) -> Option<Dim> {
    match dim {
        Dim::Any => None,
        Dim::Fixed(_) => Some(dim.clone()),
        Dim::Named(_, slot) | Dim::Bounded(_, slot, _) => values[*slot].clone(),
        Dim::Computed(left, operator, right) => {
            Some(substitute(left, values)?.compute(*operator, substitute(right, values)?))
        }
    }
}

/// An integer parameter may be negative, which a fixed size cannot be.
fn number(value: i64) -> Dim {
    let magnitude = Dim::Fixed(value.unsigned_abs() as usize);
    if value < 0 { magnitude.negated() } else { magnitude }
}

fn differ(sizes: (&Dim, &Dim)) -> bool {
    matches!(sizes, (Dim::Fixed(left), Dim::Fixed(right)) if left != right)
}

/// The sizes that are known as numbers. A constraint on a symbolic size counts as met.
struct Numbers<'a>(&'a [Option<Dim>]);

impl Facts for Numbers<'_> {
    fn dim(&self, slot: usize) -> Option<i64> {
        self.0[slot].as_ref()?.value(&|_| None)
    }

    fn dtype(&self, _: usize) -> Option<DLDataType> {
        None
    }

    fn input(&self, _: usize) -> Option<Fact<'_>> {
        None
    }
}

impl Schema {
    /// The outputs' shapes, for inputs whose sizes are numbers or symbols such as `batch`.
    ///
    /// Each entry names a tensor and gives its shape. An entry may instead give one value: that of
    /// an integer parameter, of a dtype variable for its `sizeof`, or of a size that the data
    /// decides, which defaults to its bound.
    ///
    /// Fails if an entry is unknown or of the wrong rank, if sizes that are numbers disagree or
    /// break a constraint, or if the inputs do not determine a valid shape for each output.
    pub fn infer_symbolic(&self, inputs: &[(&str, &[&str])]) -> Result<Vec<Vec<Dim>>> {
        let mut values: Vec<Option<Dim>> = vec![None; self.dim_names.len()];
        let (mut batch, mut axes) = (None::<Vec<Dim>>, Vec::new());
        for scalar in self.inputs().iter().filter_map(Param::scalar) {
            if let (Some(slot), Some(Literal::Int(default))) = (scalar.binds, &scalar.default) {
                values[slot] = Some(number(*default as i64));
            }
        }
        for (name, sizes) in inputs {
            if let Some(variable) = self.dtype_variables.iter().find(|it| it.name == *name) {
                let Some(dtype) = sizes.first().and_then(|it| DLDataType::parse(it, |_| None))
                else {
                    fail!("`{name}` needs the name of a dtype");
                };
                if let Some(slot) = variable.size_slot {
                    values[slot] = Some(Dim::Fixed(dtype.size()));
                }
                continue;
            }
            let sizes: Vec<Dim> = sizes
                .iter()
                .map(|size| size.parse().map_or_else(|_| Dim::Named((*size).to_owned(), 0), number))
                .collect();
            if let Some(bound) = self.bounds.iter().find(|it| self.dim_names[it.slot] == *name) {
                values[bound.slot] = sizes.first().cloned();
                continue;
            }
            let Some(input) = self.inputs().iter().find(|input| input.name == *name) else {
                return Err(Error::of_type(format!("{} has no input `{name}`", self.name)));
            };
            match (&input.kind, &sizes[..]) {
                (Kind::Scalar(Scalar { item: ScalarType::Int, binds, .. }), [value]) => {
                    binds.iter().for_each(|slot| values[*slot] = Some(value.clone()));
                }
                (Kind::Scalar(_), _) => {
                    return Err(Error::of_type(format!("`{name}` is not one integer")));
                }
                (Kind::Tensor(tensor), _) => {
                    let Some((own, rest)) = tensor.split(&sizes) else {
                        fail!(
                            "`{name}` has {} dimensions, but must have shape {}",
                            sizes.len(),
                            tensor.shape_text()
                        );
                    };
                    axes.extend(own.map(|(dim, size)| (name, dim, size.clone())));
                    if let Some(rest) = rest {
                        let known = batch.get_or_insert_with(|| rest.to_vec());
                        if known.len() != rest.len() || zip(&*known, rest).any(differ) {
                            let (rest, known) = (join(rest, ", "), join(&*known, ", "));
                            fail!("`{name}` has ... = [{rest}] where [{known}] is needed");
                        }
                    }
                }
            }
        }
        // Solve from numbers before symbols, and from plain names before expressions.
        axes.sort_by_key(|(_, dim, size)| {
            (!matches!(size, Dim::Fixed(_)), matches!(dim, Dim::Computed(..)))
        });
        while let Some((slot, value)) = axes.iter().find_map(|(_, dim, size)| {
            let known = |slot: usize| values[slot].is_some();
            let undo = |left: Dim, operator, right| Some(left.compute(operator, right));
            Some((
                dim.solvable(&known)?,
                dim.solve(size.clone(), &known, &|part| substitute(part, &values), &undo)?,
            ))
        }) {
            values[slot] = Some(value);
        }
        for (name, dim, size) in &axes {
            if let (Some(Dim::Fixed(wanted)), Dim::Fixed(size)) = (substitute(dim, &values), size)
                && wanted != *size
            {
                fail!("`{name}` has a dimension of {size} where {dim} = {wanted} is needed");
            }
        }
        let is_of_sizes = |it: &&Condition| it.inputs().is_empty();
        let mut constraints = self.constraints.iter().filter(is_of_sizes);
        if let Some(unmet) = constraints.find(|it| !it.allows(&Numbers(&values))) {
            fail!("these sizes do not meet `{unmet}`");
        }
        for Bound { slot, limit } in &self.bounds {
            let limit = substitute(limit, &values);
            if let (Some(Dim::Fixed(size)), Some(Dim::Fixed(most))) = (&values[*slot], &limit)
                && size > most
            {
                fail!("`{}` is {size}, but its bound is {most}", self.dim_names[*slot]);
            }
            values[*slot] = values[*slot].take().or(limit);
        }
        let shape = |tensor: &TensorType| {
            let dims = tensor.dims.as_ref()?.iter().map(|dim| substitute(dim, &values));
            let mut shape: Vec<Dim> = dims.collect::<Option<_>>()?;
            if let Some(at) = tensor.batch_at {
                shape.splice(at..at, batch.clone()?);
            }
            Some(shape)
        };
        let valid_shape = |output: &Param| {
            let Some(shape) = output.tensor().and_then(shape) else {
                fail!("these inputs do not determine the shape of `{}`", output.name);
            };
            // Arithmetic on numbers stays unevaluated only if its result is not a valid size.
            let is_invalid =
                |dim: &&Dim| matches!(dim, Dim::Computed(..)) && dim.slots().is_empty();
            if let Some(dim) = shape.iter().find(is_invalid) {
                fail!("`{}` would have a dimension {dim} that is not a valid size", output.name);
            }
            Ok(shape)
        };
        self.outputs().iter().map(valid_shape).collect()
    }
}
