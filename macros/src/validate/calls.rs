//! Functions, reductions, `.or(…)` and `.is_some()`.

use syn::Ident;

use super::types::{ALL, NUMBERS, Type};
use super::{Checker, Value};
use crate::ast::{Arity, Expr, ExprKind, Kind, Repetition, Subscript, text};
use crate::checked::{Term, Variant};
use crate::diagnostics::{counted, hint};

const FLOAT: &[Kind] = &[Kind::Float];

/// Which enum of `optask-core` names the function.
#[derive(Clone, Copy)]
enum Family {
    Unary,
    Binary,
    Intrinsic,
}

struct Function {
    name: &'static str,
    family: Family,
    variant: Variant,
    /// The kinds that each argument may have.
    parameters: &'static [&'static [Kind]],
    /// Nothing if the result has the one type that all the arguments must share.
    result: Option<Kind>,
}

const fn function(
    name: &'static str,
    family: Family,
    variant: Variant,
    parameters: &'static [&'static [Kind]],
    result: Option<Kind>,
) -> Function {
    Function { name, family, variant, parameters, result }
}

const fn of_float(name: &'static str, variant: Variant) -> Function {
    function(name, Family::Unary, variant, &[FLOAT], None)
}

const FUNCTIONS: &[Function] = &[
    function("abs", Family::Unary, "Abs", &[NUMBERS], None),
    function("sign", Family::Intrinsic, "Sign", &[NUMBERS], None),
    of_float("floor", "Floor"),
    of_float("ceil", "Ceil"),
    of_float("round", "Round"),
    of_float("sqrt", "Sqrt"),
    of_float("rsqrt", "Rsqrt"),
    of_float("exp", "Exp"),
    of_float("expm1", "Expm1"),
    of_float("exp2", "Exp2"),
    of_float("ln", "Ln"),
    of_float("log2", "Log2"),
    of_float("ln1p", "Ln1p"),
    of_float("sin", "Sin"),
    of_float("cos", "Cos"),
    of_float("tan", "Tan"),
    of_float("asin", "Asin"),
    of_float("acos", "Acos"),
    of_float("atan", "Atan"),
    function("atan2", Family::Binary, "Atan2", &[FLOAT, FLOAT], None),
    of_float("sinh", "Sinh"),
    of_float("cosh", "Cosh"),
    of_float("tanh", "Tanh"),
    of_float("erf", "Erf"),
    of_float("sigmoid", "Sigmoid"),
    function("powf", Family::Binary, "Pow", &[FLOAT, FLOAT], None),
    function("powi", Family::Intrinsic, "Powi", &[FLOAT, &[Kind::Int]], Some(Kind::Float)),
    function("logaddexp", Family::Intrinsic, "LogAddExp", &[FLOAT, FLOAT], None),
    function("max", Family::Binary, "Max", &[ALL, ALL], None),
    function("min", Family::Binary, "Min", &[ALL, ALL], None),
    function("clamp", Family::Intrinsic, "Clamp", &[NUMBERS, NUMBERS, NUMBERS], None),
    function("is_nan", Family::Unary, "IsNan", &[FLOAT], Some(Kind::Bool)),
    function("float", Family::Intrinsic, "Float", &[ALL], Some(Kind::Float)),
    function("int", Family::Intrinsic, "Int", &[ALL], Some(Kind::Int)),
    function("detach", Family::Intrinsic, "Detach", &[ALL], None),
];

/// The reductions that give a list, of which square brackets take one element.
const ASCENDING: Variant = "Ascending";
const DESCENDING: Variant = "Descending";

/// The name, the variant, the kinds that it takes, and its result where that is another kind.
const REDUCTIONS: [(&str, Variant, &[Kind], Option<Kind>); 12] = [
    ("sum", "Sum", NUMBERS, None),
    ("mean", "Mean", FLOAT, None),
    ("prod", "Prod", NUMBERS, None),
    ("max", "Max", ALL, None),
    ("min", "Min", ALL, None),
    ("argmax", "ArgMax", ALL, Some(Kind::Int)),
    ("argmin", "ArgMin", ALL, Some(Kind::Int)),
    ("argsort", ASCENDING, ALL, Some(Kind::Int)),
    ("argsort_descending", DESCENDING, ALL, Some(Kind::Int)),
    ("logsumexp", "LogSumExp", FLOAT, None),
    ("any", "Any", &[Kind::Bool], Some(Kind::Bool)),
    ("all", "All", &[Kind::Bool], Some(Kind::Bool)),
];

/// What other libraries call a function, and how it is written here.
const SYNONYMS: [(&str, &str); 13] = [
    ("clip", "clamp"),
    ("isnan", "is_nan"),
    ("ln_1p", "ln1p"),
    ("exp_m1", "expm1"),
    ("log", "ln"),
    ("log1p", "ln1p"),
    ("pow", "powf"),
    ("relu", "max(x, 0.0)"),
    ("maximum", "max"),
    ("minimum", "min"),
    ("signum", "sign"),
    ("unwrap_or", "or"),
    ("stop_gradient", "detach"),
];

impl Checker<'_> {
    pub(super) fn call(&mut self, call: &Expr, name: &Ident, arguments: &[Expr]) -> Value {
        let written = text(name);
        let function = FUNCTIONS.iter().find(|function| function.name == written);
        let is_reduction = REDUCTIONS.iter().any(|(reduction, ..)| *reduction == written);
        let own = &self.operator.options.functions;
        let message = match (written.as_str(), arguments, function) {
            ("or", [value, fallback], _) => return self.fallback(value, fallback),
            ("is_some", [slot], _) => return self.presence(slot),
            ("is_none", [slot], _) => {
                let Value { term, ty } = self.presence(slot);
                return Value { term: Term::Unary("Not", term.into()), ty };
            }
            ("len", [list], _) => return self.length(list),
            // An operator's own come first, so that a new function of the language breaks none.
            _ if let Some(own) = own.iter().find(|own| text(&own.name) == written) => {
                return self.own_function(call, own, arguments);
            }
            (_, _, Some(function)) if function.parameters.len() == arguments.len() => {
                return self.function(function, arguments);
            }
            ("or", ..) => "`.or` takes one value, as in `x[i - 1].or(0.0)`".to_owned(),
            ("is_some" | "is_none" | "len", ..) => format!("`.{written}()` takes no arguments"),
            (_, [_], _) if is_reduction => {
                format!(
                    "`{written}` needs the indices to reduce over, as in `{written}(|k| x[i, k])`"
                )
            }
            (_, _, Some(function)) => format!(
                "`{written}` takes {}, but `{call}` gives it {}",
                counted(function.parameters.len(), "argument", "arguments"),
                arguments.len()
            ),
            _ if is_reduction => {
                format!("`{written}` is a reduction, as in `{written}(|k| x[i, k])`")
            }
            _ if self.operator.tensor(&written).is_some() || self.temporary(&written).is_some() => {
                format!("`{written}` is a tensor, so its indices go in square brackets")
            }
            _ => {
                for argument in arguments {
                    self.expression(argument);
                }
                let names = FUNCTIONS.iter().map(|function| function.name.to_owned());
                let names = Vec::from_iter(own.iter().map(|own| text(&own.name)).chain(names));
                match SYNONYMS.iter().find(|(synonym, _)| *synonym == written) {
                    Some((_, meant)) => {
                        format!("unknown function `{written}`; did you mean `{meant}`?")
                    }
                    None => format!(
                        "unknown function `{written}`{}",
                        hint(&written, "functions", &names)
                    ),
                }
            }
        };
        self.excuse_indices();
        self.refuse(name, message)
    }

    /// Part of an expression goes unchecked, and may hold the range of any index in scope.
    fn excuse_indices(&mut self) {
        for index in self.scatter_indices.iter_mut().flatten().chain(&mut self.indices) {
            index.excused = true;
        }
    }

    fn function(&mut self, function: &Function, arguments: &[Expr]) -> Value {
        let user = format!("`{}`", function.name);
        let checked = arguments.iter().zip(function.parameters);
        let values: Vec<_> =
            checked.map(|(expr, kinds)| self.of_kinds(expr, kinds, &user)).collect();
        let mut ty = function.result.map_or(values[0].ty, Type::Of);
        if function.result.is_none() {
            for (expr, value) in arguments.iter().zip(&values).skip(1) {
                let so_far = Value { term: values[0].term.clone(), ty };
                ty = self.common_type(&user, (&arguments[0], &so_far), (expr, value));
            }
        }
        let terms: Vec<_> = values.into_iter().map(|value| value.term).collect();
        let boxed = |position: usize| Box::new(terms[position].clone());
        let term = match function.family {
            Family::Unary => Term::Unary(function.variant, boxed(0)),
            Family::Binary => Term::Binary(function.variant, boxed(0), boxed(1)),
            // A chain of them needs only one logarithm.
            Family::Intrinsic if function.variant == "LogAddExp" => {
                let flat = terms.into_iter().flat_map(|term| match term {
                    Term::Call("LogAddExp", inner) => inner,
                    _ => vec![term],
                });
                Term::Call(function.variant, flat.collect())
            }
            Family::Intrinsic => Term::Call(function.variant, terms),
        };
        Value { term, ty }
    }

    fn fallback(&mut self, value_expr: &Expr, fallback_expr: &Expr) -> Value {
        let mut value = match &value_expr.without_parentheses().kind {
            ExprKind::Read(access) => self.read(access, true),
            ExprKind::Name(name) => self.name(name, true),
            _ => self.expression(value_expr),
        };
        let can_be_missing = match &value.term {
            Term::Argument(argument, None) => self.operator.arguments[*argument].optional,
            Term::Argument(..) | Term::Read(..) => true,
            _ => value.ty == Type::Unknown,
        };
        if !can_be_missing {
            let message = format!(
                "`.or` follows one read, such as `x[i - 1]`, or an optional argument, and \
                 `{value_expr}` is neither"
            );
            value = self.refuse(value_expr.location, message);
        }
        let fallback = self.expression(fallback_expr);
        let ty = self.common_type("`.or`", (value_expr, &value), (fallback_expr, &fallback));
        Value { term: Term::Or(value.term.into(), fallback.term.into()), ty }
    }

    fn presence(&mut self, slot: &Expr) -> Value {
        let operator = self.operator;
        let written = slot.name().map_or_else(|| slot.to_string(), text);
        let tensors = operator.tensors.iter().enumerate();
        let tensors = tensors.filter(|(_, slot)| slot.arity == Arity::Optional);
        let arguments =
            operator.arguments.iter().enumerate().filter(|(_, argument)| argument.optional);
        let (names, mut terms): (Vec<_>, Vec<_>) = tensors
            .map(|(position, slot)| (slot.field.text(), Term::HasTensor(position)))
            .chain(
                arguments
                    .map(|(position, other)| (other.field.text(), Term::HasArgument(position))),
            )
            .unzip();
        match names.iter().position(|name| *name == written) {
            Some(found) => Value { term: terms.swap_remove(found), ty: Type::Of(Kind::Bool) },
            None if !self.first_report(&written) => Value::unknown(),
            None => {
                let hint = hint(&written, "optional slots", &names);
                let message =
                    format!("`{written}` is not an `Option` slot, so it cannot be absent{hint}");
                self.refuse(slot.location, message)
            }
        }
    }

    fn length(&mut self, list: &Expr) -> Value {
        let argument = list.name().and_then(|name| self.operator.argument(&text(name)));
        let is_list = |&position: &usize| {
            !matches!(self.operator.arguments[position].repetition, Repetition::Single)
        };
        match argument.filter(is_list) {
            Some(position) => Value { term: Term::Length(position), ty: Type::Of(Kind::Int) },
            None => self.refuse(
                list.location,
                format!(
                    "`.len()` is for a list argument, and `{list}` is not one; the extents of a \
                     tensor have the names in its shape"
                ),
            ),
        }
    }

    pub(super) fn reduction(
        &mut self,
        name: &Ident,
        indices: &[Subscript],
        body: &Expr,
        place: Option<&Expr>,
    ) -> Value {
        let written = text(name);
        let user = format!("`{written}`");
        let found = REDUCTIONS.iter().find(|(reduction, ..)| *reduction == written);
        let Some(&(_, variant, kinds, result)) =
            found.filter(|_| self.in_body() && !indices.is_empty())
        else {
            let message = match found {
                None => {
                    let names = REDUCTIONS.map(|(name, ..)| name);
                    format!("unknown reduction {user}{}", hint(&written, "reductions", &names))
                }
                Some(_) if self.in_body() => {
                    format!("{user} needs an index, as in `{written}(|k| x[k])`")
                }
                Some(_) => {
                    format!("{user} can only be used in a body, not in a shape or requirement")
                }
            };
            self.excuse_indices();
            return self.refuse(name, message);
        };
        let first = self.open_indices(indices, &format!("this {user}"));
        let value = self.of_kinds(body, kinds, &user);
        let opened = self.indices.split_off(first);
        let (binders, _) =
            self.close_indices(opened, |index| format!("write its range, as in `|{index}: N|`"));
        let body = value.term.into();
        let term = match (place, [ASCENDING, DESCENDING].contains(&variant)) {
            (None, false) => Term::Reduce(variant, binders, body),
            (Some(place), true) => {
                let place = self.of_kinds(place, &[Kind::Int], "an index").term.into();
                Term::Sort { descending: variant == DESCENDING, binders, body, place }
            }
            (None, true) => {
                self.excuse_indices();
                let example = format!("{written}(|n| x[n])[k]");
                return self
                    .refuse(name, format!("{user} gives a list; pick from it, as in `{example}`"));
            }
            (Some(place), false) => {
                self.excuse_indices();
                let message = format!("{user} gives one value, so remove the brackets after it");
                return self.refuse(place.location, message);
            }
        };
        Value { term, ty: result.map_or(value.ty, Type::Of) }
    }
}
