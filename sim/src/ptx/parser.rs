//! Tokens to syntax tree, by recursive descent.

use super::lexer::{Token, tokens};
use super::{Function, Instruction, Operand, Program, Statement, Storage, Variable};
use crate::numbers::Type;

type Parsed<T> = Result<T, String>;

const MAX_NESTING: usize = 64;

pub(crate) fn parse(source: &str) -> Parsed<Program<'_>> {
    let mut parser = Parser { source, tokens: tokens(source), position: 0, nesting: 0 };
    parser.program().map_err(|problem| {
        let last = parser.tokens[..parser.position].last();
        format!("PTX line {}: {problem}", last.map_or(1, |token| token.line))
    })
}

struct Parser<'a> {
    source: &'a str,
    tokens: Vec<Token<'a>>,
    position: usize,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self, ahead: usize) -> &'a str {
        self.tokens.get(self.position + ahead).map_or("", |token| token.text)
    }

    fn next(&mut self) -> Parsed<&'a str> {
        let token = self.tokens.get(self.position).ok_or("the text ends too early")?;
        self.position += 1;
        Ok(token.text)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.peek(0) == text;
        self.position += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        match self.next()? {
            found if found == text => Ok(()),
            found => Err(format!("expected `{text}`, found `{found}`")),
        }
    }

    fn skip_through(&mut self, text: &str) -> Parsed<()> {
        while self.next()? != text {}
        Ok(())
    }

    fn count(&mut self) -> Parsed<u32> {
        let text = self.next()?;
        text.parse().map_err(|_| format!("expected a count, found `{text}`"))
    }

    /// Items up to `close`, which is consumed.
    fn until<T>(&mut self, close: &str, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err("brackets are nested too deeply".into());
        }
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            self.eat(",");
        }
        self.nesting -= 1;
        Ok(items)
    }

    fn program(&mut self) -> Parsed<Program<'a>> {
        let mut program = Program::default();
        while self.position < self.tokens.len() {
            if storage(self.peek(0)).is_some() {
                program.variables.push(self.variable()?);
                self.expect(";")?;
                continue;
            }
            match self.next()? {
                ".version" => _ = self.next()?,
                ".address_size" => self.expect("64")?,
                ".target" => {
                    let name = self.next()?;
                    let number = name.trim_matches(|c: char| !c.is_ascii_digit()).parse();
                    program.architecture =
                        number.map_err(|_| format!("unknown target `{name}`"))?;
                    program.is_specific = name.ends_with('a');
                    while self.eat(",") {
                        self.next()?;
                    }
                }
                ".visible" | ".extern" | ".weak" => {}
                ".section" => self.skip_through("}")?,
                ".pragma" => self.skip_through(";")?,
                kind @ (".entry" | ".func") => program.functions.extend(self.function(kind)?),
                other => return Err(format!("unknown directive `{other}`")),
            }
        }
        Ok(program)
    }

    /// `None` for a declaration without a body.
    fn function(&mut self, kind: &str) -> Parsed<Option<Function<'a>>> {
        let mut function = Function { is_kernel: kind == ".entry", ..Function::default() };
        if self.eat("(") {
            function.results = self.until(")", Self::variable)?;
        }
        function.name = self.next()?;
        if self.eat("(") {
            function.parameters = self.until(")", Self::variable)?;
        }
        loop {
            match self.next()? {
                ";" => return Ok(None),
                "{" => break,
                ".maxntid" => function.max_threads = Some(self.extents()?),
                ".reqntid" => function.required_threads = Some(self.extents()?),
                ".minnctapersm" | ".maxnreg" => _ = self.count()?,
                ".noreturn" => {}
                other => return Err(format!("unknown function attribute `{other}`")),
            }
        }
        function.body = self.scope()?;
        Ok(Some(function))
    }

    fn extents(&mut self) -> Parsed<[u32; 3]> {
        let mut extents = [self.count()?, 1, 1];
        for extent in &mut extents[1..] {
            if self.eat(",") {
                *extent = self.count()?;
            }
        }
        Ok(extents)
    }

    fn ty(&mut self) -> Parsed<Type> {
        let name = self.next()?;
        name.strip_prefix('.').and_then(Type::parse).ok_or_else(|| format!("unknown type `{name}`"))
    }

    fn variable(&mut self) -> Parsed<Variable<'a>> {
        let word = self.next()?;
        let storage = storage(word).ok_or_else(|| format!("unknown state space `{word}`"))?;
        let alignment = if self.eat(".align") { self.count()? as usize } else { 1 };
        let ty = self.ty()?;
        // What a pointer parameter promises about its target changes nothing here.
        while self.peek(0).starts_with('.') {
            if self.next()? == ".align" {
                self.count()?;
            }
        }
        let name = self.next()?;
        let mut bytes = ty.bytes();
        while self.eat("[") {
            let length = if self.peek(0) == "]" { 0 } else { self.count()? };
            bytes = bytes.saturating_mul(length as usize);
            self.expect("]")?;
        }
        let mut initial = Vec::new();
        if self.eat("=") {
            for item in self.operand()?.items() {
                let bits = item.literal(ty).ok_or("an initialiser must be made of numbers")?;
                initial.extend(&bits.to_le_bytes()[..ty.bytes()]);
            }
        }
        let (alignment, bytes) = (alignment.max(ty.bytes()), bytes.max(initial.len()));
        Ok(Variable { name, storage, alignment, bytes, initial })
    }

    fn scope(&mut self) -> Parsed<Vec<Statement<'a>>> {
        Ok(self.until("}", Self::statements)?.into_iter().flatten().collect())
    }

    /// One piece of syntax, which may declare several registers or be a mere hint.
    fn statements(&mut self) -> Parsed<Vec<Statement<'a>>> {
        let statement = if self.eat("{") {
            Statement::Scope(self.scope()?)
        } else if self.eat(".pragma") {
            self.skip_through(";")?;
            return Ok(Vec::new());
        } else if self.eat(".reg") {
            let ty = self.ty()?;
            let names = self.until(";", Self::register_name)?.into_iter();
            return Ok(names
                .map(|(name, family)| Statement::Register { name, ty, family })
                .collect());
        } else if storage(self.peek(0)).is_some() {
            let variable = self.variable()?;
            self.expect(";")?;
            Statement::Variable(variable)
        } else if self.peek(1) == ":" {
            let name = self.next()?;
            self.expect(":")?;
            Statement::Label(name)
        } else {
            Statement::Instruction(self.instruction()?)
        };
        Ok(vec![statement])
    }

    fn register_name(&mut self) -> Parsed<(&'a str, bool)> {
        let name = self.next()?;
        let family = self.eat("<");
        if family {
            self.count()?;
            self.expect(">")?;
        }
        Ok((name, family))
    }

    fn instruction(&mut self) -> Parsed<Instruction<'a>> {
        let start = self.position;
        let guard = if self.eat("@") { Some(self.operand()?) } else { None };
        let opcode = self.next()?;
        let operands = self.until(";", Self::operand)?;
        let (first, last) = (self.tokens[start], self.tokens[self.position - 1]);
        let text = &self.source[first.offset..last.offset];
        Ok(Instruction { guard, opcode, operands, line: first.line, text })
    }

    fn operand(&mut self) -> Parsed<Operand<'a>> {
        Ok(if self.eat("{") {
            Operand::List(self.until("}", Self::operand)?)
        } else if self.eat("(") {
            Operand::List(self.until(")", Self::operand)?)
        } else if self.eat("!") {
            Operand::Not(self.next()?)
        } else if self.eat("[") {
            let base = self.atom()?;
            if self.eat(",") {
                self.expect("{")?;
                let corner = self.until("}", Self::operand)?;
                self.expect("]")?;
                return Ok(Operand::Element(Box::new(base), corner));
            }
            self.eat("+");
            let offset =
                if self.peek(0) == "]" { Some(0) } else { self.atom()?.literal(Type::U64) };
            self.expect("]")?;
            Operand::Address(Box::new(base), offset.ok_or("an offset must be a number")?)
        } else {
            match self.atom()? {
                Operand::Name(first) if self.eat("|") => Operand::Both(first, self.next()?),
                atom => atom,
            }
        })
    }

    fn atom(&mut self) -> Parsed<Operand<'a>> {
        let negative = self.eat("-");
        let text = self.next()?;
        let is_name = text.starts_with(|c: char| c.is_ascii_alphabetic() || "%$_".contains(c));
        match (number(text), negative) {
            (Some(number), false) => Ok(number),
            (Some(Operand::Integer(value)), true) => Ok(Operand::Integer(value.wrapping_neg())),
            (Some(Operand::Double(value)), true) => Ok(Operand::Double(-value)),
            (None, false) if is_name => Ok(Operand::Name(text)),
            _ => Err(format!("expected an operand, found `{text}`")),
        }
    }
}

fn storage(word: &str) -> Option<Storage> {
    match word {
        ".global" | ".const" => Some(Storage::Global),
        ".shared" => Some(Storage::Shared),
        ".local" => Some(Storage::Local),
        ".param" => Some(Storage::Parameter),
        _ => None,
    }
}

fn number(text: &str) -> Option<Operand<'static>> {
    let digits =
        |skip: usize, radix| u64::from_str_radix(text[skip..].trim_end_matches('U'), radix).ok();
    match text.as_bytes() {
        [b'0', b'f' | b'F', ..] => digits(2, 16).map(|bits| Operand::Single(bits as u32)),
        [b'0', b'd' | b'D', ..] => digits(2, 16).map(|bits| Operand::Double(f64::from_bits(bits))),
        [b'0', b'x' | b'X', ..] => digits(2, 16).map(Operand::Integer),
        [b'0', b'b' | b'B', ..] => digits(2, 2).map(Operand::Integer),
        [b'0'..=b'9', ..] if text.contains('.') => text.parse().ok().map(Operand::Double),
        [b'0', ..] => digits(0, 8).map(Operand::Integer),
        [b'1'..=b'9', ..] => digits(0, 10).map(Operand::Integer),
        _ => None,
    }
}
