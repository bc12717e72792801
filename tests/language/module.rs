use optask::prelude::*;

use crate::{on_devices, vector};

#[derive(Module)]
struct Pair(Param, #[module(skip)] (), Param);

#[derive(Module)]
struct Stack<Layer, Note, const N: usize> {
    layers: [Layer; N],
    r#type: Option<Param>,
    #[module(skip)]
    _note: Note,
}

#[test]
fn fields_are_visited_by_name_or_position_unless_skipped() {
    on_devices(|| {
        let param = || Param::new(vector(&[1.0])?);
        let model =
            Stack { layers: [Pair(param()?, (), param()?)], r#type: Some(param()?), _note: 'x' };
        let paths: Vec<_> = model.parameters().into_iter().map(|(path, _)| path).collect();
        assert_eq!(paths, ["layers.0.0", "layers.0.2", "type"]);
        Ok(())
    });
}
