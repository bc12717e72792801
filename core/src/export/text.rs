//! Prints sizes and other scalars as C, with the functions of `runtime.h`, or as Python.

use crate::base::{BinaryOp, DType, Kind, Scalar, UnaryOp};
use crate::index::{Expr, Exprs, Node, Size};

/// A string literal of C.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    let mut literal = String::from('"');
    for &byte in text.as_ref() {
        match byte {
            b' '..=b'~' if !b"\"\\?".contains(&byte) => literal.push(byte.into()),
            _ => literal.extend([
                '\\',
                (b'0' + (byte >> 6)).into(),
                (b'0' + (byte >> 3 & 7)).into(),
                (b'0' + (byte & 7)).into(),
            ]),
        }
    }
    literal + "\""
}

pub fn constant(value: Scalar) -> String {
    match value {
        Scalar::Float(value) if value.is_nan() => "NAN".to_owned(),
        Scalar::Float(value) if value.is_infinite() => {
            format!("({}INFINITY)", if value < 0.0 { "-" } else { "" })
        }
        Scalar::Float(value) => format!("({value:?})"),
        Scalar::Int(i64::MIN) => "INT64_MIN".to_owned(),
        Scalar::Int(value) => format!("({value}LL)"),
        Scalar::Bool(value) => u8::from(value).to_string(),
    }
}

pub fn unary(op: UnaryOp, value: &str) -> String {
    match op {
        UnaryOp::Neg => format!("(-{value})"),
        UnaryOp::Not => format!("(!{value})"),
        UnaryOp::Abs => format!("({value} < 0 ? -{value} : {value})"),
        UnaryOp::IsNan => format!("({value} != {value})"),
        UnaryOp::Rsqrt => format!("(1 / sqrt({value}))"),
        UnaryOp::Sigmoid => format!("(1 / (1 + exp(-{value})))"),
        UnaryOp::Round => format!("rint({value})"),
        UnaryOp::Ln => format!("log({value})"),
        UnaryOp::Ln1p => format!("log1p({value})"),
        _ => format!("{}({value})", op.name()),
    }
}

/// The operator, if C and Python have the same.
fn sign(op: BinaryOp) -> Option<&'static str> {
    use BinaryOp::*;
    let signs = [
        (Add, "+"),
        (Sub, "-"),
        (Mul, "*"),
        (BitAnd, "&"),
        (BitOr, "|"),
        (BitXor, "^"),
        (Lt, "<"),
        (Le, "<="),
        (Eq, "=="),
        (Ne, "!="),
    ];
    signs.into_iter().find(|it| it.0 == op).map(|it| it.1)
}

pub fn binary(op: BinaryOp, a: &str, b: &str) -> String {
    match op {
        _ if let Some(sign) = sign(op) => format!("({a} {sign} {b})"),
        BinaryOp::And => format!("({a} && {b})"),
        BinaryOp::Or => format!("({a} || {b})"),
        BinaryOp::Shl => format!("((int64_t){a} << ({b} & 63))"),
        BinaryOp::Shr => format!("((int64_t){a} >> ({b} & 63))"),
        BinaryOp::Pow => format!("pow({a}, {b})"),
        BinaryOp::Atan2 => format!("atan2({a}, {b})"),
        _ => format!("optask_{}({a}, {b})", op.name()),
    }
}

pub fn convert(dtype: DType, value: &str) -> String {
    match dtype {
        DType::Bool => format!("({value} != 0)"),
        DType::F64 => format!("((double){value})"),
        DType::F32 | DType::F16 | DType::BF16 => format!("((float){value})"),
        DType::I64 => format!("((int64_t){value})"),
        DType::I32 => format!("((int64_t)(int32_t){value})"),
        DType::I8 => format!("((int64_t)(int8_t){value})"),
        DType::U8 => format!("((int64_t)(uint8_t){value})"),
    }
}

pub fn sum(constant: i64, terms: impl Iterator<Item = (String, i64)>) -> String {
    let terms = terms.map(|(term, by)| if by == 1 { term } else { format!("{by} * {term}") });
    let terms = Vec::from_iter(terms.chain((constant != 0).then(|| constant.to_string())));
    format!("({})", terms.join(" + "))
}

/// An expression with no variable and no read. Its size parameters are in `s`.
pub fn in_c(exprs: &Exprs, expr: Expr) -> String {
    let part = |expr| in_c(exprs, expr);
    let text = match *exprs.node(expr) {
        Node::Const(value) => constant(value),
        Node::Parameter { index, .. } => format!("s[{index}]"),
        Node::Sum(ref own) => {
            sum(own.constant, own.terms.iter().map(|&(term, by)| (part(term), by)))
        }
        Node::Unary(op, value) => unary(op, &part(value)),
        Node::Binary(op, a, b) => binary(op, &part(a), &part(b)),
        Node::Select { condition, then, otherwise } => {
            format!("({} ? {} : {})", part(condition), part(then), part(otherwise))
        }
        Node::Convert(dtype, value) => convert(dtype, &part(value)),
        Node::Detach(value) => part(value),
        Node::Var { .. } | Node::Load { .. } => unreachable!("a size has no variable or read"),
    };
    if exprs.kind(expr) == Kind::Float { convert(exprs.precision(), &text) } else { text }
}

pub fn size(size: &Size) -> String {
    let (exprs, root) = size.parts();
    in_c(exprs, root)
}

/// The same in Python, where the sizes may be PyTorch's symbols. `parameters` has the text of each.
pub fn in_python(exprs: &Exprs, expr: Expr, parameters: &[String]) -> String {
    let part = |expr| in_python(exprs, expr, parameters);
    match *exprs.node(expr) {
        Node::Const(Scalar::Float(value)) => format!("float(\"{value:?}\")"),
        Node::Const(value) => value.int().to_string(),
        Node::Parameter { index, .. } => parameters[index].clone(),
        Node::Sum(ref own) => {
            sum(own.constant, own.terms.iter().map(|&(term, by)| (part(term), by)))
        }
        Node::Unary(op, value) => match op {
            UnaryOp::Neg => format!("(-{})", part(value)),
            UnaryOp::Not => format!("(not {})", part(value)),
            UnaryOp::Abs | UnaryOp::Round => format!("{}({})", op.name(), part(value)),
            UnaryOp::Rsqrt => format!("({} ** -0.5)", part(value)),
            _ => {
                format!("math.{}({})", op.name().replace("ln", "log").replace('_', ""), part(value))
            }
        },
        Node::Binary(op, a, b) => {
            let sign = match op {
                BinaryOp::Min | BinaryOp::Max => {
                    return format!("torch.sym_{}({}, {})", op.name(), part(a), part(b));
                }
                BinaryOp::Div if exprs.kind(expr) == Kind::Float => "/",
                BinaryOp::Div => "//",
                BinaryOp::Rem => "%",
                BinaryOp::Pow => "**",
                BinaryOp::Shl => "<<",
                BinaryOp::Shr => ">>",
                _ => sign(op).unwrap_or(op.name()),
            };
            format!("({} {sign} {})", part(a), part(b))
        }
        Node::Select { condition, then, otherwise } => {
            format!("({} if {} else {})", part(then), part(condition), part(otherwise))
        }
        Node::Convert(dtype, value) => {
            format!("torch.sym_{}({})", if dtype.is_float() { "float" } else { "int" }, part(value))
        }
        Node::Detach(value) => part(value),
        Node::Var { .. } | Node::Load { .. } => unreachable!("a size has no variable or read"),
    }
}
