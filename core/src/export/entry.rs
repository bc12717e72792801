//! Writes the host's code for one exported operator: an entry that checks a call, and runs the first variant that fits.

use std::fmt::Write;
use std::sync::Arc;

use super::family::{Family, Program, Purpose};
use super::interface::Interface;
use super::objects::Objects;
use super::planned::Planned;
use super::program::{self, Frame, Place};
use super::text::{in_c, quoted};
use crate::base::DType;
use crate::index::{Expr, Exprs};
use crate::ir::VectorUnit;
use crate::runtime::ahead::Target;
use crate::task::definition::Body;
use crate::tensor::traced::Source;

/// What the entry is called until its name is known.
pub const ENTRY: &str = "ENTRY";

const LOCALS: &str = "const optask_number *n = r->numbers;\nconst int64_t *e = r->extents;\n";

struct Writer<'a> {
    interface: &'a Interface,
    general: &'a Family,
    objects: &'a mut Objects,
    /// The functions so far.
    text: String,
    /// The body of each, and so its number.
    bodies: Vec<String>,
}

/// `variants` are tried in order, and `serves` tells users of their ranges.
pub fn write(
    interface: &Interface,
    general: &Arc<Family>,
    variants: &[Planned],
    serves: &str,
    objects: &mut Objects,
) -> String {
    let mut writer =
        Writer { interface, general, objects, text: String::new(), bodies: Vec::new() };
    let most = variants.iter().map(|it| it.ranged.derived.len()).max().unwrap_or(0)
        + interface.variables.len();
    let mut body =
        format!("int64_t s[{}];\nTRY(optask_start(r));\n{}", most + 1, interface.declared_checks());
    _ = writeln!(body, "r->found[OPTASK_SAVED] = {};", saved_offset(general, general.saved.len()));
    body += "r->is_trying = true;\n";
    variants.iter().for_each(|variant| body += &writer.variant(variant));
    _ = writeln!(
        body,
        "r->is_trying = false;\nTRY({}(r, s));",
        writer.function(general.checks(interface))
    );
    body += &(output_extents(general) + &writer.without_elements());
    let message = quoted(format!(
        "it was not exported for a call like this, so export it again with such shapes and arguments. It serves {serves}"
    ));
    _ = writeln!(body, "return optask_refuse(r, OPTASK_NOT_EXPORTED, \"%s\", {message});");

    let inputs = String::from_iter(
        interface.inputs.iter().map(|it| format!("{{{}, {}}}, ", quoted(&it.name), it.axes.len())),
    );
    let (name, count) = (quoted(interface.definition().name), interface.inputs.len());
    format!(
        "{}static int choose(optask_run *r) {{\n{LOCALS}{body}}}\n\n\
         int {ENTRY}(const optask_call *call, int task, void *const *data, const optask_number *numbers, const int64_t *extents, int64_t *found) {{\n\
         static const optask_input inputs[] = {{{inputs}{{0, 0}}}};\n\
         int64_t unasked[OPTASK_EXTENTS + {}];\n\
         optask_run run = {{{name}, inputs, {count}, {}, call, task, data, numbers, extents, found ? found : unasked}};\n\
         return optask_finish(&run, choose(&run));\n}}\n",
        writer.text,
        general.outputs.iter().flatten().count(),
        interface.outputs.len(),
    )
}

fn output_extents(family: &Family) -> String {
    let extents = family.outputs.iter().flatten().map(|&it| in_c(&family.fitter.exprs, it));
    extents
        .enumerate()
        .map(|(at, it)| format!("r->found[OPTASK_EXTENTS + {at}] = {it};\n"))
        .collect()
}

fn bytes(exprs: &Exprs, dtype: DType, extents: &[Expr]) -> String {
    extents.iter().fold(format!("{}LL", dtype.size()), |all, &it| {
        format!("{all} * optask_max({}, 0)", in_c(exprs, it))
    })
}

/// Where a residual starts among what the forward saves.
fn saved_offset(family: &Family, position: usize) -> String {
    let earlier = family.saved[..position]
        .iter()
        .map(|(dtype, extents)| bytes(&family.fitter.exprs, *dtype, extents));
    earlier.fold("0".to_owned(), |all, it| format!("{all} + optask_aligned({it})"))
}

/// The runtime's name for the least machine that can run code for `target`.
fn level(target: Target) -> &'static str {
    match target.unit() {
        Some(VectorUnit::Avx512) => "OPTASK_AVX512",
        Some(VectorUnit::Avx2) => "OPTASK_AVX2",
        None if target.is_hopper() => "OPTASK_HOPPER",
        Some(VectorUnit::Neon | VectorUnit::Portable) | None => "OPTASK_ANY",
    }
}

impl Writer<'_> {
    /// The name of a function that has this `body`.
    fn function(&mut self, body: String) -> String {
        let number = self.bodies.iter().position(|known| *known == body).unwrap_or_else(|| {
            let number = self.bodies.len();
            _ = writeln!(
                self.text,
                "static int f{number}(optask_run *r, const int64_t *s) {{\n{LOCALS}{body}}}\n"
            );
            self.bodies.push(body);
            number
        });
        format!("f{number}")
    }

    /// The address of one of the call's tensors. They come as the inputs, the outputs, and then the gradients of each.
    fn data(&self, group: usize, position: usize) -> String {
        let (inputs, outputs) = (self.interface.inputs.len(), self.interface.outputs.len());
        format!(
            "(char *)r->data[{}]",
            [0, inputs, inputs + outputs, inputs + 2 * outputs][group] + position
        )
    }

    fn variant(&mut self, Planned { family, ranged, builds, .. }: &Planned) -> String {
        let (interface, exprs, mut tests) = (self.interface, &family.fitter.exprs, Vec::new());
        for (at, class) in
            ranged.ranges().classes.iter().enumerate().filter(|it| family.free.sizes[it.0])
        {
            tests.push(format!("s[{at}] >= {} && s[{at}] <= {}", class.min, class.max));
        }
        for (at, &size) in family.sizes.iter().enumerate().filter(|it| !family.free.sizes[it.0]) {
            tests.push(format!("s[{at}] == {}", in_c(exprs, size)));
        }
        tests.extend(family.trust.tests(interface));
        let derived = ranged.derived.iter().zip(family.sizes.len()..);
        tests.extend(
            derived.map(|(&size, at)| format!("(s[{at}] = {}, 1)", in_c(&ranged.exprs, size))),
        );
        tests.extend(ranged.conditions.iter().map(|&it| in_c(&ranged.exprs, it)));
        tests.push(format!(
            "r->found[OPTASK_SAVED] >= {}",
            saved_offset(family, family.saved.len())
        ));
        tests.push(format!("{}(r, s) == OPTASK_OK", self.function(family.checks(interface))));

        let mut text = format!("if ({}) {{\n{}", tests.join(" && "), output_extents(family));
        for (target, programs) in builds {
            let mut functions = Vec::new();
            for (own, planned) in family.programs.iter().zip(programs) {
                let names = Vec::from_iter(
                    planned.kernels.iter().map(|it| self.objects.add_kernel(it, *target)),
                );
                let body = program::write(planned, &self.frame(family, own, *target), &names);
                functions.push((own.purpose, self.function(body)));
            }
            _ = write!(text, "if (r->level >= {}) {}", level(*target), self.perform(&functions));
        }
        text + "}\n"
    }

    /// The statement that runs one of `functions`, which start with the forward.
    fn perform(&self, functions: &[(Purpose, String)]) -> String {
        let alone = (0..self.interface.outputs.len())
            .map(Some)
            .filter(|&it| functions.iter().any(|own| own.0 == Purpose::Backward(it)));
        let last = alone.max().flatten().map_or(0, |it| it + 1);
        let backwards = [None].into_iter().chain((0..last).map(Some)).map(Purpose::Backward);
        let name = |purpose| match functions.iter().find(|it| it.0 == purpose) {
            Some((_, name)) => name.as_str(),
            None if purpose == Purpose::Keeping => functions[0].1.as_str(),
            None => "0",
        };
        let names = Vec::from_iter(
            [Purpose::Forward, Purpose::Keeping].into_iter().chain(backwards).map(name),
        );
        format!(
            "return optask_perform(r, s, (optask_program *[]){{{}}}, {});\n",
            names.join(", "),
            names.len()
        )
    }

    fn frame(
        &self,
        family: &Family,
        Program { purpose, traced, rules, .. }: &Program,
        target: Target,
    ) -> Frame {
        let saved = |at| format!("((char *)r->call->saved + {})", saved_offset(family, at));
        let leaves = traced.leaves.iter().zip(&traced.graph.leaves).zip(rules).map(
            |((source, leaf), rule)| match *source {
                Source::Input(at) => Place::Address(self.data(0, at)),
                Source::Output(at) => Place::Address(self.data(1, at)),
                Source::OutputGradient(at) => Place::Address(self.data(2, at)),
                Source::Saved(at) => Place::Address(saved(at)),
                Source::Constant(ref bytes) => Place::Constant(bytes.clone()),
                Source::Scalar(_) => Place::Scalar(
                    leaf.ty.dtype,
                    family.scalar(self.interface, rule.as_ref().expect("a scalar has a rule")),
                ),
            },
        );
        let gradients_of =
            if let Purpose::Backward(_) = purpose { self.interface.trained() } else { Vec::new() };
        let outputs = match purpose {
            Purpose::Backward(_) => gradients_of.iter().map(|&input| self.data(3, input)).collect(),
            Purpose::Forward | Purpose::Keeping => (0..self.interface.outputs.len())
                .map(|at| self.data(1, at))
                .chain((0..family.saved.len()).map(saved))
                .collect(),
        };
        Frame {
            leaves: leaves.collect(),
            outputs,
            gradients_of,
            is_for_gpu: target.unit().is_none(),
        }
    }

    /// Serves the calls whose outputs are all empty. Their gradients are zeros.
    fn without_elements(&mut self) -> String {
        let (interface, general, mut text, mut first) =
            (self.interface, self.general, String::new(), 0);
        let mut empty = Vec::new();
        for (extents, (slot, _)) in general.outputs.iter().zip(&interface.outputs) {
            let own = Vec::from_iter(
                (first..first + extents.len()).map(|at| format!("r->found[OPTASK_EXTENTS + {at}]")),
            );
            first += extents.len();
            let format = quoted(format!(
                "an extent of `{}` comes to %lld",
                interface.definition().tensors[*slot].name
            ));
            own.iter().for_each(|it| _ = writeln!(text, "if ({it} < 0) return optask_refuse(r, OPTASK_INVALID, {format}, (long long){it});"));
            empty.push(own.iter().fold("(0".to_owned(), |any, it| format!("{any} || !{it}")) + ")");
        }
        let start =
            "TRY(optask_begin(r, 0, 0));\nif (r->task == OPTASK_MEASURE) return OPTASK_OK;\n";
        let zeros = String::from_iter(interface.trained().into_iter().map(|input| {
            let bytes =
                bytes(&general.fitter.exprs, interface.inputs[input].dtype, &general.inputs[input]);
            format!("TRY(optask_clear(r, {}, {bytes}));\n", self.data(3, input))
        }));
        let functions = Vec::from_iter(general.programs.iter().map(|it| {
            let work = if let Purpose::Backward(_) = it.purpose { zeros.as_str() } else { "" };
            (it.purpose, self.function(format!("{start}{work}return OPTASK_OK;\n")))
        }));
        // A composite may refuse inputs that are merely too small.
        let is_composite = matches!(interface.definition().body, Body::Compose);
        let extents = 0..interface.position((interface.inputs.len(), 0));
        empty.push(
            extents.fold(format!("({}", u8::from(!is_composite)), |any, at| {
                format!("{any} || !e[{at}]")
            }) + ")",
        );
        text + &format!("if ({}) {}", empty.join(" && "), self.perform(&functions))
    }
}
