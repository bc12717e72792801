//! The texts that `docs/architecture.md` shows for its example are the compiler's own.

use optask::__private::middle::*;
use optask::__private::{Stage, TensorType, emit, passes, placeholder, render};
use optask::prelude::*;

use crate::stages::CPU;

#[op_task(forward {
    let grey[i, j] = sum(|c| x[c, i, j] * w[c]);
    y[i, j] = grey[i, j] / sum(|k| grey[i, k]);
})]
struct Shade {
    #[input([C, H, W])]
    x: Tensor,
    #[input([C])]
    w: Tensor,
    #[output([H, W])]
    y: Tensor,
}

#[test]
fn the_walkthrough_shows_each_stage_as_it_is() -> Result<()> {
    let [x, w] = [&[3, 1024, 256][..], &[3]].map(|it| placeholder(TensorType::new(DType::F32, it)));
    let formula = render(&[Shade::new(&x, &w).apply()?], Stage::Formula)?;
    let (mut whole, model) = (Whole::of(formula.parse().unwrap(), usize::MAX), Model::of(CPU));
    whole.apply(REDUCTIONS, &model);
    let rewritten = format!("{:#}", whole.formula);
    let fused = fuse(whole, &[], &[], &model);
    let schedule = schedule(&fused.kernels[0], CPU, &Guide::Model)?;
    let plans = Plans(vec![(fused.kernels[0].signature(), schedule.plan.clone())]);
    let mut module = lower("kernel", &schedule, CPU)?.module;
    let ir = module.to_string();
    passes::lower(&mut module)?;
    let texts =
        [formula, rewritten, fused.to_string(), plans.to_string(), ir, emit::source(&module)];

    let page = include_str!("../../docs/architecture.md");
    let shown = page.split("```text\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let shown = Vec::from_iter(shown);
    assert_eq!(shown.len(), texts.len());
    for (excerpt, text) in shown.into_iter().zip(texts) {
        let mut lines = text.lines().map(str::trim);
        for line in excerpt.lines().map(str::trim).filter(|line| *line != "...") {
            assert!(lines.any(|own| own == line), "`{line}` does not come next in:\n{text}");
        }
    }
    Ok(())
}
