//! A plan is a list of named choices. Planning asks a [`Chooser`] for each in turn.
//!
//! The code that needs a choice offers the valid options, the cost model's favourite first. So the same
//! walk picks a plan, checks a given one, draws a random one, and tells the tuner what else there is.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::base::{mix_bits, nearest};

/// Every choice for one kernel, as a name and a value. In a plan that is given, any may be left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Plan(pub Vec<(String, String)>);

impl Plan {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }
}

/// Who makes the choices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Guide {
    #[default]
    Model,
    /// The model makes those that the plan leaves out.
    Given(Plan),
    /// The position of each choice among its options. Unlike a text, that suits a kernel with other names too.
    Positions(Vec<usize>),
    /// Chance, from this seed.
    Random(u64),
}

/// What there was to choose from, for one choice.
pub struct Offer {
    /// Where the value was among the options, unless it was given and is none of them.
    pub position: Option<usize>,
    /// The other options, the likeliest to be fast first.
    pub others: Vec<String>,
}

pub struct Chooser<'a> {
    guide: &'a Guide,
    /// Comes before each name: that of a further launch, and of the stage in it.
    pub scope: String,
    /// Set for work that hardly ever runs, whose choices are not worth a line.
    pub is_rare: bool,
    plan: Plan,
    offers: Vec<Offer>,
    draws: u64,
    fault: Option<String>,
}

impl<'a> Chooser<'a> {
    pub fn new(guide: &'a Guide) -> Self {
        let (scope, plan, offers) = Default::default();
        Self { guide, scope, is_rare: false, plan, offers, draws: 0, fault: None }
    }

    /// A number below `end`, if the plan is to be random.
    pub fn draw(&mut self, end: usize) -> Option<usize> {
        let Guide::Random(seed) = *self.guide else { return None };
        self.draws += 1;
        Some((mix_bits(seed, self.draws) % end as u64) as usize)
    }

    pub fn flag(&mut self, name: &str, favourite: bool) -> bool {
        self.pick(name, vec![favourite, !favourite], bool::to_string)
    }

    /// One of `options`, which are all that is valid.
    pub fn pick<T>(&mut self, name: &str, options: Vec<T>, show: impl Fn(&T) -> String) -> T {
        let texts = Vec::from_iter(options.iter().map(&show));
        let refuse = |_: &str| Err(format!("it can be `{}`", distinct(texts.clone()).join("`, `")));
        self.pick_or_parse(name, options, show, refuse)
    }

    /// One of `options`, or any other number in `range`.
    pub fn number(
        &mut self,
        name: &str,
        mut options: Vec<usize>,
        range: RangeInclusive<usize>,
    ) -> usize {
        let (least, most) = (*range.start(), *range.end());
        options.extend(self.draw(most).map(|drawn| drawn + 1));
        options.retain(|number| range.contains(number));
        self.pick_or_parse(name, options, usize::to_string, |text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| format!("it must be a number from {least} to {most}"))
        })
    }

    /// One of `options`, or any other value that `parse` finds valid.
    pub fn pick_or_parse<T>(
        &mut self,
        name: &str,
        mut options: Vec<T>,
        show: impl Fn(&T) -> String,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> T {
        if self.is_rare {
            return options.swap_remove(0);
        }
        let (name, texts) = (self.unused(name), Vec::from_iter(options.iter().map(&show)));
        let (position, parsed) = match self.guide {
            Guide::Given(plan) if let Some(text) = plan.get(&name) => {
                let position = texts.iter().position(|own| own == text);
                let fault = |why| {
                    _ = self.fault.get_or_insert(format!("`{name} = {text}` is not valid: {why}"))
                };
                (position, position.is_none().then(|| parse(text).map_err(fault).ok()).flatten())
            }
            Guide::Positions(all) => {
                (all.get(self.offers.len()).copied().filter(|&it| it < texts.len()), None)
            }
            Guide::Model | Guide::Given(_) | Guide::Random(_) => {
                (self.draw(texts.len()).or(Some(0)), None)
            }
        };
        let chosen = parsed.unwrap_or_else(|| options.swap_remove(position.unwrap_or(0)));
        let value = show(&chosen);
        let others = distinct(texts.into_iter().filter(|it| *it != value).collect());
        self.offers.push(Offer { position, others });
        self.plan.0.push((name, value));
        chosen
    }

    /// The full name, numbered if an earlier choice has it.
    fn unused(&self, name: impl Display) -> String {
        let plain = format!("{}{name}", self.scope);
        let numbered = (2..).map(|number| format!("{plain}_{number}"));
        let mut names = std::iter::once(plain.clone()).chain(numbered);
        names.find(|name| self.plan.get(name).is_none()).expect("there is no last number")
    }

    /// The whole plan and the offer for each choice, or why the given plan is not valid.
    pub fn finish(self) -> Result<(Plan, Vec<Offer>), String> {
        if let Some(fault) = self.fault {
            return Err(fault);
        }
        if let Guide::Given(given) = self.guide
            && let Some((name, _)) = given.0.iter().find(|(name, _)| self.plan.get(name).is_none())
        {
            let near = nearest(name, self.plan.0.iter().map(|(name, _)| name.as_str()));
            return Err(format!(
                "`{name}` is no choice of this plan; the nearest is `{}`. A line that is left out is chosen anew",
                near.unwrap_or_default()
            ));
        }
        Ok((self.plan, self.offers))
    }
}

fn distinct(texts: Vec<String>) -> Vec<String> {
    let first = |(at, text): (usize, &String)| (!texts[..at].contains(text)).then(|| text.clone());
    texts.iter().enumerate().filter_map(first).collect()
}
