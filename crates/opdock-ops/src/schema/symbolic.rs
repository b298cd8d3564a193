//! Output shapes in terms of the caller's own symbols.

use super::*;
use opdock_core::{Result, ensure, error, fail};

fn substitute(dim: &Dim, values: &[Option<Dim>]) -> Option<Dim> {
    match dim {
        Dim::Any => None,
        Dim::Fixed(_) => Some(dim.clone()),
        Dim::Named(_, slot) => values[*slot].clone(),
        Dim::Computed(left, operator, right) => {
            Some(substitute(left, values)?.compute(*operator, substitute(right, values)?))
        }
    }
}

/// An integer parameter may be negative, which a fixed size cannot be.
fn number(value: i64) -> Dim {
    let magnitude = Dim::Fixed(value.unsigned_abs() as usize);
    if value < 0 { Dim::Fixed(0).compute(Operator::Subtract, magnitude) } else { magnitude }
}

impl Schema {
    /// The outputs' shapes, for inputs whose sizes are numbers or symbols such as `batch`.
    ///
    /// Each entry names a tensor and gives its shape, or names an integer parameter and gives its
    /// one value. Only sizes that are numbers can be found to disagree.
    pub fn infer_symbolic(&self, inputs: &[(&str, &[&str])]) -> Result<Vec<Vec<Dim>>> {
        let mut values: Vec<Option<Dim>> = vec![None; self.dim_names.len()];
        let (mut batch, mut axes) = (None, Vec::new());
        for scalar in self
            .inputs()
            .iter()
            .filter_map(Param::scalar)
            .filter(|scalar| scalar.item == ScalarType::Int)
        {
            if let (Some(slot), Some(default)) = (scalar.binds, &scalar.default) {
                values[slot] = default.get().ok().map(number);
            }
        }
        for (name, sizes) in inputs {
            let input = self.inputs().iter().find(|input| input.name == *name);
            let input =
                input.ok_or_else(|| error!(TypeError, "{} has no input `{name}`", self.name))?;
            let sizes: Vec<Dim> = sizes
                .iter()
                .map(|size| size.parse().map_or_else(|_| Dim::Named((*size).to_owned(), 0), number))
                .collect();
            match (&input.kind, &sizes[..]) {
                (Kind::Scalar(Scalar { item: ScalarType::Int, binds, .. }), [value]) => {
                    binds.iter().for_each(|slot| values[*slot] = Some(value.clone()));
                }
                (Kind::Scalar(_), _) => fail!(TypeError, "`{name}` is not one integer"),
                (Kind::Tensor(tensor), _) => {
                    let Some((own, rest)) = tensor.split(&sizes) else {
                        fail!(
                            ValueError,
                            "`{name}` has {} dimensions, but must have shape {}",
                            sizes.len(),
                            tensor.shape_text()
                        );
                    };
                    axes.extend(own.map(|(dim, size)| (name, dim, size.clone())));
                    batch = batch.or(rest.map(<[Dim]>::to_vec));
                }
            }
        }
        // A number says more than a symbol, and a plain name more than an expression.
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
            if let (Some(Dim::Fixed(wanted)), Dim::Fixed(size)) = (substitute(dim, &values), size) {
                ensure!(
                    wanted == *size,
                    ValueError,
                    "`{name}` has a dimension of {size} where {dim} = {wanted} is needed"
                );
            }
        }
        let shape = |tensor: &TensorType| {
            let mut shape: Vec<Dim> = tensor
                .dims
                .as_ref()?
                .iter()
                .map(|dim| substitute(dim, &values))
                .collect::<Option<_>>()?;
            if let Some(at) = tensor.batch_at {
                shape.splice(at..at, batch.clone()?);
            }
            Some(shape)
        };
        let unknown = |output: &Param| {
            error!(ValueError, "these inputs do not determine the shape of `{}`", output.name)
        };
        let valid_shape = |output: &Param| {
            let shape = output.tensor().and_then(shape).ok_or_else(|| unknown(output))?;
            // Arithmetic on numbers is left undone only if it gives no size.
            match shape
                .iter()
                .find(|dim| matches!(dim, Dim::Computed(..)) && dim.slots().is_empty())
            {
                Some(dim) => fail!(
                    ValueError,
                    "`{}` would have a dimension {dim} that is not a valid size",
                    output.name
                ),
                None => Ok(shape),
            }
        };
        self.outputs().iter().map(valid_shape).collect()
    }
}

impl TensorType {
    /// Pairs each declared dimension with its size in `shape`, and gives the sizes that `...`
    /// stands for. `None` if the number of dimensions is wrong.
    #[inline]
    #[allow(clippy::type_complexity, reason = "two results that have no meaning apart")]
    pub(crate) fn split<'a, 's, T>(
        &'a self,
        shape: &'s [T],
    ) -> Option<(impl Iterator<Item = (&'a Dim, &'s T)> + use<'a, 's, T>, Option<&'s [T]>)> {
        let dims = self.dims.as_deref().unwrap_or_default();
        let extra = shape.len().checked_sub(dims.len())?;
        let at = self.batch_at.or((extra == 0 || self.dims.is_none()).then_some(0))?;
        let pairs = dims
            .iter()
            .enumerate()
            .map(move |(axis, dim)| (dim, &shape[if axis < at { axis } else { axis + extra }]));
        Some((pairs, self.batch_at.map(|_| &shape[at..at + extra])))
    }
}
