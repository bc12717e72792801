//! Writes the C that checks a call: its shapes, its requirements, and the conditions of a family.
//!
//! The extents of all inputs are in `e`, the size parameters in `s`, and the dynamic arguments in `n`.

use std::fmt::Write;

use super::family::{Family, Program};
use super::interface::{Axis, Input, Interface};
use super::scalars::Rule;
use super::terms::Names;
use super::text::{constant, in_c, quoted};
use crate::base::{Kind, Scalar};
use crate::index::FormArgument;
use crate::sizes::Requiring;
use crate::task::definition::Arity;

impl Interface {
    /// Where an axis of an input is in `e`.
    pub(super) fn position(&self, (input, axis): (usize, usize)) -> usize {
        self.inputs[..input].iter().map(|it| it.axes.len()).sum::<usize>() + axis
    }

    pub(super) fn number(&self, at: usize) -> String {
        format!(
            "n[{at}].{}",
            if self.typical.numbers[at].kind() == Kind::Float { "real" } else { "integer" }
        )
    }

    fn declared_text(&self, input: &Input) -> String {
        let slot = &self.definition().tensors[input.slot];
        format!("[{}]", slot.axis_texts[usize::from(slot.arity == Arity::Variadic)..].join(", "))
    }

    /// Binds the variables, and checks what the operator declares.
    pub(super) fn declared_checks(&self) -> String {
        let mut numbers = 0..;
        let arguments =
            self.definition().arguments.iter().zip(&self.arguments).map(|(argument, values)| {
                let mut text =
                    |&value| numbers.next().map_or_else(|| constant(value), |at| self.number(at));
                values
                    .iter()
                    .map(|value| if argument.dynamic { text(value) } else { constant(*value) })
                    .collect()
            });
        let names = Names {
            definition: self.definition(),
            extents: self
                .names
                .iter()
                .map(|it| it.map_or_else(|size| format!("{size}LL"), |at| format!("s[{at}]")))
                .collect(),
            arguments: arguments.collect(),
            given: self.given(),
        };
        let (mut text, mut computed) = (String::new(), String::new());
        for (at, variable) in self.variables.iter().enumerate() {
            _ = writeln!(text, "s[{at}] = e[{}];", self.position(variable.source));
        }
        for (at, input) in self.inputs.iter().enumerate() {
            for (axis, &(kind, written)) in input.axes.iter().enumerate() {
                let (out, needed, reason, values) = match kind {
                    Axis::Variable(variable) if self.variables[variable].source == (at, axis) => {
                        continue;
                    }
                    Axis::Variable(variable) => {
                        let (source, own) =
                            (self.variables[variable].source.0, format!("s[{variable}]"));
                        let name = if written == ".." {
                            format!("an axis {axis} of")
                        } else {
                            format!("{written} =")
                        };
                        let reason = format!(
                            " with {name} %lld, because `{}` has shape %s",
                            self.inputs[source].name
                        );
                        (
                            &mut text,
                            own.clone(),
                            reason,
                            format!(", (long long){own}, optask_shape(r, {source})"),
                        )
                    }
                    Axis::Broadcast => (
                        &mut text,
                        "1".to_owned(),
                        format!(" with an axis {axis} of 1, as it was exported"),
                        String::new(),
                    ),
                    Axis::Computed(term) => {
                        let (own, (format, values)) = (names.term(term), names.with_values(term));
                        (
                            &mut computed,
                            own.clone(),
                            format!(", where %s = %lld{format}"),
                            format!(", {}, (long long){own}{values}", quoted(written)),
                        )
                    }
                };
                let format =
                    quoted(format!("`{}` has shape %s, but it must be %s{reason}", input.name));
                _ = writeln!(
                    out,
                    "if (e[{}] != {needed}) return optask_fail(r, OPTASK_INVALID, {format}, optask_shape(r, {at}), {}{values});",
                    self.position((at, axis)),
                    quoted(self.declared_text(input))
                );
            }
        }
        text.extend(self.definition().requirements.iter().map(|it| names.check(it)));
        text + &computed
    }
}

impl Family {
    /// The body of a function that fails unless the call makes this family's graphs, whatever their ranges.
    pub(super) fn checks(&self, interface: &Interface) -> String {
        let (exprs, mut lines) = (&self.fitter.exprs, Vec::new());
        for (at, variable) in
            interface.variables.iter().enumerate().filter(|it| !self.free.sizes[it.0])
        {
            let ((input, axis), needed) = (variable.source, in_c(exprs, self.sizes[at]));
            let (status, reason, source) = match exprs.parameters_in(&[self.sizes[at]]).first() {
                Some(&(other, _)) => {
                    let source = interface.variables[other].source.0;
                    (
                        "INVALID",
                        format!("because `{}` has shape %s", interface.inputs[source].name),
                        format!(", optask_shape(r, {source})"),
                    )
                }
                None => (
                    "NOT_EXPORTED",
                    format!("since {} was fixed when it was exported", variable.name),
                    String::new(),
                ),
            };
            let format = quoted(format!(
                "`{}` has shape %s, but its axis {axis} must be %lld, {reason}",
                interface.inputs[input].name
            ));
            lines.push(format!(
                "if (s[{at}] != {needed}) return optask_fail(r, OPTASK_{status}, {format}, optask_shape(r, {input}), (long long){needed}{source});\n"
            ));
        }
        for at in (0..interface.numbers.len()).filter(|&it| !self.free.numbers[it]) {
            let (argument, value) = (
                &interface.definition().arguments[interface.numbers[at]],
                self.witness.numbers[at],
            );
            let cast =
                if value.kind() == Kind::Float && !argument.is_double { "(float)" } else { "" };
            let message = quoted(format!(
                "`{}` must be {}, since it was fixed when it was exported",
                argument.name,
                super::interface::text_of(value)
            ));
            lines.push(format!(
                "if ({cast}{} != {cast}{}) return optask_fail(r, OPTASK_NOT_EXPORTED, {message});\n",
                interface.number(at),
                constant(value)
            ));
        }
        for program in &self.programs {
            lines.extend(
                program
                    .fitted
                    .requiring
                    .iter()
                    .flat_map(|it| self.requirements(interface, program, it)),
            );
            lines.extend(program.fitted.conditions.iter().map(|it| {
                let message = quoted(format!("the shapes do not fit its `{}`", it.operation));
                format!(
                    "if (!{}) return optask_refuse(r, OPTASK_INVALID, {message});\n",
                    in_c(exprs, it.holds)
                )
            }));
        }
        let mut seen = std::collections::BTreeSet::new();
        lines
            .into_iter()
            .filter(|line| seen.insert(line.clone()))
            .chain(["return OPTASK_OK;\n".to_owned()])
            .collect()
    }

    /// Those of an operator that a composite applies.
    fn requirements(
        &self,
        interface: &Interface,
        program: &Program,
        Requiring { form, sizes, scalars }: &Requiring,
    ) -> Vec<String> {
        let (definition, size) = (form.definition(), |&it: &_| in_c(&self.fitter.exprs, it));
        if std::ptr::eq(definition, interface.definition()) {
            return Vec::new();
        }
        let (mut more, mut leaves) =
            (sizes[form.named_sizes()..].iter().map(size), scalars.iter().flatten());
        let mut scalar = |scalar: &FormArgument| match *scalar {
            FormArgument::Constant(value) => constant(value),
            FormArgument::Size => more.next().unwrap_or_default(),
            FormArgument::Dynamic => {
                let rule = leaves.next().and_then(|&leaf| program.rules[leaf].as_ref());
                rule.map_or_else(String::new, |rule| self.scalar(interface, rule))
            }
        };
        let arguments =
            form.arguments().iter().map(|all| all.iter().map(&mut scalar).collect()).collect();
        let names = Names {
            definition,
            extents: sizes.iter().map(size).collect(),
            arguments,
            given: form.given(),
        };
        let has_numbers = names.arguments.iter().flatten().all(|text: &String| !text.is_empty());
        definition
            .requirements
            .iter()
            .filter(|it| has_numbers || !it.dynamic)
            .map(|it| names.check(it))
            .collect()
    }

    pub(super) fn scalar(&self, interface: &Interface, rule: &Rule) -> String {
        let real = |&value: &f64| constant(Scalar::Float(value));
        match rule {
            Rule::Constant(value) => constant(*value),
            Rule::Number(at) => interface.number(*at),
            Rule::Key(draw) => format!("optask_key(r->call->seed, {draw})"),
            Rule::Size(size) => in_c(&self.fitter.exprs, *size),
            Rule::Bits { size, less, more, root } => {
                format!(
                    "ldexp(1, (optask_bits({} - {less}) + {more}) / {root})",
                    in_c(&self.fitter.exprs, *size)
                )
            }
            Rule::Shifted(at, size) => {
                format!("({} + {})", interface.number(*at), in_c(&self.fitter.exprs, *size))
            }
            Rule::Real { factors, scale, shift, is_inverse } => {
                let factors = factors.iter().map(|(base, power)| {
                    format!(" * pow({}, {})", self.scalar(interface, base), real(power))
                });
                let value =
                    format!("({}{} + {})", real(scale), String::from_iter(factors), real(shift));
                if *is_inverse { format!("(1 / {value})") } else { value }
            }
        }
    }
}
