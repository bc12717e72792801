//! Writes a memory plan as a C function, which lays its memory out and then does its thunks.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::demand::demands;
use super::text::{self, binary, constant, convert, quoted, sum, unary};
use crate::base::DType;
use crate::plan::{Binding, CACHE_LINE};
use crate::runtime::ahead::{
    Between, LaunchThunk, Location, LoopThunk, Module, Offset, OpenProgram, Quantity, Slice, Task,
    Thunk,
};

/// Where a leaf is, as C.
pub enum Place {
    Address(String),
    Scalar(DType, String),
    Constant(Vec<u8>),
}

/// How the caller sees a program.
pub struct Frame {
    pub leaves: Vec<Place>,
    /// The address of each output.
    pub outputs: Vec<String>,
    /// For a backward, the input whose gradient each output is.
    pub gradients_of: Vec<usize>,
    pub is_for_gpu: bool,
}

struct Writer<'a> {
    program: &'a OpenProgram,
    frame: &'a Frame,
    /// By kernel and invocation.
    names: &'a [Vec<String>],
    body: String,
    /// The words that something reads.
    words: BTreeSet<usize>,
    /// What some launch needs of each thread's scratch.
    tiles: BTreeSet<String>,
    /// How many loops are around the current thunk.
    depth: usize,
}

/// The body of a function of the run `r` and the size parameters `s`.
pub fn write(program: &OpenProgram, frame: &Frame, names: &[Vec<String>]) -> String {
    let (body, words, tiles) = Default::default();
    let mut writer = Writer { program, frame, names, body, words, tiles, depth: 0 };
    for (thunk, demand) in program.plan.thunks.iter().zip(demands(program, &frame.gradients_of)) {
        writer.line(
            demand.map_or("{".to_owned(), |bits| format!("if (~r->call->unwanted & {bits}ULL) {{")),
        );
        writer.thunk(thunk);
        writer.line("}");
    }
    [writer.layout(), writer.prologue(), std::mem::take(&mut writer.body), writer.epilogue()]
        .concat()
}

fn quantity(quantity: &Quantity) -> String {
    quantity.size.as_deref().map_or_else(|| format!("{}LL", quantity.value), text::size)
}

impl Writer<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        self.body.extend([line.as_ref(), "\n"]);
    }

    /// Each buffer starts above those that lie below it in the plan and live at the same time. That holds at any sizes.
    fn layout(&self) -> String {
        let (plan, mut text) = (&self.program.plan, String::from("int64_t top = 0, tiles = 0;\n"));
        let mut order = Vec::from_iter(plan.buffers.iter().enumerate());
        order.sort_by_key(|(_, buffer)| buffer.offset);
        for (position, &(at, buffer)) in order.iter().enumerate() {
            _ = writeln!(text, "int64_t start{at} = 0;");
            for (below, other) in &order[..position] {
                if other.life.first <= buffer.life.last && buffer.life.first <= other.life.last {
                    _ = writeln!(text, "optask_raise(&start{at}, end{below});");
                }
            }
            _ = writeln!(
                text,
                "int64_t end{at} = start{at} + optask_aligned({});\noptask_raise(&top, end{at});",
                quantity(&buffer.bytes)
            );
        }
        for (leaf, place) in self.frame.leaves.iter().enumerate() {
            if let Place::Constant(bytes) = place {
                _ = writeln!(
                    text,
                    "static _Alignas(64) const char bytes{leaf}[] = {};",
                    quoted(bytes)
                );
                _ = writeln!(text, "int64_t table{leaf} = top;");
                text.extend(
                    self.frame
                        .is_for_gpu
                        .then(|| format!("top += optask_aligned({});\n", bytes.len())),
                );
            }
        }
        self.tiles.iter().for_each(|bytes| _ = writeln!(text, "optask_raise(&tiles, {bytes});"));
        let words = plan.first_check_word() + plan.checks.len();
        text + &format!(
            "TRY(optask_begin(r, top + {}, tiles));\nif (r->task == OPTASK_MEASURE) return OPTASK_OK;\n\
             char *arena = r->arena, *words = arena + top, *view[{}];\n",
            8 * words,
            plan.views + 1
        )
    }

    fn prologue(&self) -> String {
        let (plan, mut text) = (&self.program.plan, String::new());
        let status = (0..2).filter(|_| !plan.checks.is_empty());
        for word in BTreeSet::from_iter(status.chain(self.words.iter().copied())) {
            let (dtype, value) = self.word(word);
            let stem = if dtype.is_float() { dtype.to_string() } else { "i64".to_owned() };
            _ = writeln!(text, "TRY(optask_put_{stem}(r, words + {}, {value}));", 8 * word);
        }
        for (leaf, place) in self.frame.leaves.iter().enumerate().filter(|_| self.frame.is_for_gpu)
        {
            if let Place::Constant(bytes) = place {
                _ = writeln!(
                    text,
                    "TRY(optask_upload(r, arena + table{leaf}, bytes{leaf}, {}));",
                    bytes.len()
                );
            }
        }
        text
    }

    fn epilogue(&self) -> String {
        let checks = &self.program.plan.checks;
        if checks.is_empty() {
            return "return OPTASK_OK;\n".to_owned();
        }
        let mut text = String::from(
            "checked:;\nint64_t status[2];\nTRY(optask_read(r, status, words, sizeof status));\n",
        );
        for ((_, fault), code) in checks.iter().zip(1..) {
            let (before, after) = (quoted(&fault.before), quoted(&fault.after));
            let (format, extent) = fault.extent.as_ref().map_or_else(Default::default, |it| {
                ("%lld", format!(", (long long){}", text::size(it)))
            });
            _ = writeln!(
                text,
                "if (status[0] == {code}) return optask_fail(r, OPTASK_OUT_OF_RANGE, \"%s%lld%s{format}\", {before}, (long long)status[1], {after}{extent});"
            );
        }
        text + "return OPTASK_OK;\n"
    }

    /// The type of a word of the parameter block, and what it starts as.
    fn word(&self, word: usize) -> (DType, String) {
        let plan = &self.program.plan;
        let first_scalar = plan.first_size_word() - plan.scalars.len();
        let value = match word {
            _ if word >= plan.first_check_word() => {
                (word - plan.first_check_word() + 1).to_string()
            }
            _ if word >= plan.first_size_word() => format!("s[{}]", word - plan.first_size_word()),
            _ if word < first_scalar => "0".to_owned(),
            _ => match &self.frame.leaves[plan.scalars[word - first_scalar]] {
                Place::Scalar(dtype, value) => return (*dtype, convert(*dtype, value)),
                Place::Address(_) | Place::Constant(_) => {
                    unreachable!("the graph says which leaves are scalars")
                }
            },
        };
        (DType::I64, value)
    }

    fn address(&mut self, location: Location) -> String {
        match location {
            Location::Input(leaf) => match &self.frame.leaves[leaf] {
                Place::Address(address) => address.clone(),
                Place::Constant(_) if self.frame.is_for_gpu => format!("(arena + table{leaf})"),
                Place::Constant(_) => format!("(char *)bytes{leaf}"),
                Place::Scalar(..) => unreachable!("a scalar has a word"),
            },
            Location::Output(output) => self.frame.outputs[output].clone(),
            Location::Arena(buffer) => format!("(arena + start{buffer})"),
            Location::View(view) => format!("view[{view}]"),
            Location::Word(word) => {
                self.words.insert(word);
                format!("(words + {})", 8 * word)
            }
            Location::Scratch(_) => unreachable!("only a launch has tiles"),
        }
    }

    fn thunk(&mut self, thunk: &Thunk) {
        match thunk {
            Thunk::Task(Task::Launch(launch), _) => self.launch(launch),
            Thunk::Task(Task::Copy { from, to, bytes }, _) => {
                let (to, from) = (self.address(*to), self.address(*from));
                self.line(format!("TRY(optask_copy(r, {to}, {from}, {}));", quantity(bytes)));
            }
            Thunk::Loop(thunk) => self.repeat(thunk),
            Thunk::DynamicSlice(thunk) => {
                thunk.slices.iter().for_each(|slice| self.slice(slice));
                thunk.body.iter().for_each(|thunk| self.thunk(thunk));
            }
            Thunk::Wave(wave) => wave.launches.iter().for_each(|thunk| self.thunk(thunk)),
            Thunk::Task(Task::Native(_) | Task::Collective(_) | Task::Wait { .. }, _)
            | Thunk::UnlessKept { .. }
            | Thunk::Verdict
            | Thunk::Claim => {
                unreachable!("an exported graph has no native task, collective or parameter")
            }
        }
    }

    fn launch(&mut self, launch: &LaunchThunk) {
        let invocation = &self.program.kernels[launch.kernel].invocations[launch.invocation];
        let size = |size: &crate::index::Size| text::size(&size.renumbered(&launch.parameters));
        let mut offsets = vec![CACHE_LINE.to_string()];
        for bytes in &invocation.scratch {
            offsets.push(format!("{} + optask_tile({})", offsets[offsets.len() - 1], size(bytes)));
        }
        self.tiles.extend(offsets.last().cloned());
        let (mut arguments, mut kinds) = (Vec::new(), String::new());
        self.line("{");
        for (position, (binding, &location)) in
            invocation.bindings.iter().zip(&launch.arguments).enumerate()
        {
            let map = invocation.maps.iter().find(|it| it.0 == position);
            let (kind, argument) = match *binding {
                Binding::Scratch(tile) => ('t', format!("(void *)(intptr_t)({})", offsets[tile])),
                Binding::Size(index) if self.frame.is_for_gpu => {
                    ('w', format!("(void *)(intptr_t)s[{}]", launch.parameters[index]))
                }
                _ if let Some((_, map)) = map => {
                    let ([a, b, c], address) =
                        (map.extents.each_ref().map(size), self.address(location));
                    let (stride, width, lines) =
                        (size(&map.line_stride), map.panels.width, map.panels.lines);
                    self.line(format!("optask_map map{position};"));
                    self.line(format!("TRY(optask_describe(r, &map{position}, {address}, (int64_t[]){{{a}, {b}, {c}}}, {stride}, {width}, {lines}));"));
                    ('m', format!("&map{position}"))
                }
                _ => ('w', self.address(location)),
            };
            kinds.push(kind);
            arguments.push(argument);
        }
        let (name, blocks) =
            (&self.names[launch.kernel][launch.invocation], size(&invocation.blocks));
        let function = if self.frame.is_for_gpu { "optask_launch" } else { "optask_spread" };
        self.line(format!(
            "TRY({function}(r, &{name}, {blocks}, (void *[]){{{}}}, \"{kinds}\"));",
            arguments.join(", ")
        ));
        if launch.can_fail && !self.frame.is_for_gpu {
            self.line("if (*(int64_t *)words) goto checked;");
        }
        self.line("}");
    }

    fn repeat(&mut self, thunk: &LoopThunk) {
        for carry in &thunk.carries {
            let initial = self.address(carry.initial);
            self.line(format!("view[{}] = {initial};", carry.written));
        }
        let (init, trips) = (self.module(&thunk.init), quantity(&thunk.trips));
        self.depth += 1;
        let (at, next) = (self.depth, self.module(&thunk.update));
        self.line(format!(
            "for (int64_t i{at} = {init}, left{at} = {trips}; left{at}-- > 0; i{at} = {next}) {{"
        ));
        for carry in &thunk.carries {
            let between = match &carry.between {
                Between::Turns(spare) => format!("left{at} % 2 ? {}", self.address(*spare)),
                Between::Stack { base, stride_bytes } => {
                    format!(
                        "left{at} ? {} + {next} * {}",
                        self.address(*base),
                        quantity(stride_bytes)
                    )
                }
            };
            let (read, written, result) = (carry.read, carry.written, self.address(carry.result));
            self.line(format!(
                "view[{read}] = view[{written}];\nview[{written}] = {between} : {result};"
            ));
        }
        thunk.body.iter().for_each(|thunk| self.thunk(thunk));
        self.depth -= 1;
        self.line("}");
    }

    fn slice(&mut self, slice: &Slice) {
        let mut address = self.address(slice.base);
        for start in &slice.starts {
            let offset = match &start.offset {
                Offset::Constant(offset) => offset.to_string(),
                Offset::Module(module) => {
                    format!("optask_min(optask_max({}, 0), {}LL)", self.module(module), start.last)
                }
                Offset::Device { .. } => {
                    unreachable!("a plan for all sizes reads no offset from the device")
                }
            };
            _ = write!(address, " + {offset} * {}", quantity(&start.stride_bytes));
        }
        self.line(format!("view[{}] = {address};", slice.view));
    }

    fn module(&self, module: &Module) -> String {
        match module {
            Module::Constant(value) => constant(*value),
            Module::Induction => format!("i{}", self.depth),
            Module::Parameter(Location::Word(word)) => self.word(*word).1,
            Module::Parameter(_) => unreachable!("a launch parameter has a word"),
            Module::Quantity(own) => quantity(own),
            Module::Sum(rest, terms) => {
                sum(*rest, terms.iter().map(|(term, by)| (self.module(term), *by)))
            }
            Module::Unary(op, value) => unary(*op, &self.module(value)),
            Module::Binary(op, sides) => {
                binary(*op, &self.module(&sides[0]), &self.module(&sides[1]))
            }
            Module::Select(parts) => {
                let [condition, then, otherwise] = parts.each_ref().map(|it| self.module(it));
                format!("({condition} ? {then} : {otherwise})")
            }
            Module::Convert(dtype, value) => convert(*dtype, &self.module(value)),
        }
    }
}
