//! Whatever the slip, the macro answers with Rust and not with a panic. The messages themselves are
//! tested from outside, in `tests/ui`.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::quote;

/// Every stream that differs from `tokens` by one token being removed, doubled or replaced.
fn slips(tokens: &TokenStream) -> Vec<TokenStream> {
    let tokens: Vec<_> = tokens.clone().into_iter().collect();
    let mut slips = Vec::new();
    for (position, token) in tokens.iter().enumerate() {
        let mut replacements = vec![quote!(), quote!(#token #token)];
        match token {
            TokenTree::Group(group) => {
                let inner = slips_inside(group).chain([Group::new(group.delimiter(), quote!())]);
                replacements.extend(inner.map(|group| quote!(#group)));
            }
            TokenTree::Ident(_) | TokenTree::Literal(_) => {
                replacements.extend([quote!(..), quote!(y), quote!(1.5)])
            }
            TokenTree::Punct(_) => {}
        }
        let (before, after) = (&tokens[..position], &tokens[position + 1..]);
        slips.extend(
            replacements.iter().map(|replacement| quote!(#(#before)* #replacement #(#after)*)),
        );
    }
    slips
}

fn slips_inside(group: &Group) -> impl Iterator<Item = Group> {
    slips(&group.stream()).into_iter().map(|inner| Group::new(group.delimiter(), inner))
}

/// Asserts that the expansion is Rust, and says whether it is free of errors.
fn is_accepted(options: &TokenStream, item: &TokenStream) -> bool {
    let output = crate::operator(options.clone(), item.clone());
    if let Err(error) = syn::parse2::<syn::File>(output.clone()) {
        panic!("{error} in the expansion of #[op_task({options})] {item}");
    }
    !output.to_string().contains("compile_error")
}

fn survives_every_slip(options: TokenStream, item: TokenStream) {
    assert!(is_accepted(&options, &item));
    let in_options = slips(&options).into_iter().map(|options| (options, item.clone()));
    let items = slips(&item)
        .into_iter()
        .filter(|item| syn::parse2::<syn::DeriveInput>(item.clone()).is_ok());
    for (options, item) in in_options.chain(items.map(|item| (options.clone(), item))) {
        is_accepted(&options, &item);
    }
}

#[test]
fn a_formula_survives_every_slip() {
    let options = quote! {
        require(step[0] >= 1, "too small"),
        forward {
            fn mix(u, v) { let both = u ^ v << 1; !both | N }
            let t[.., j: N] = if b.is_some() && j > 0 { let k = mix(j, 1); b[k] } else { -x[.., j - 1].or(0.0) };
            y[.., ids[n]] += max(|r: 0..=n, s| t[.., r] * xs[0, s]).powi(2) / limit.or(1.0);
            if n > 0 { y[.., ids[n]] min= 1.0; } else { y[.., n] = 0.0; }
        },
        backward { x.grad[.., n] = y.grad[.., n * step[0]]; }
    };
    let item = quote! {
        struct Slips {
            #[input([.., N], f32, broadcast)] x: Tensor,
            #[input([N], int)] ids: Tensor,
            #[input([L, 2 * N], any, untrainable)] xs: Vec<Tensor>,
            #[weight([N])] b: Option<Tensor>,
            #[output([.., N / step[0]])] y: Tensor,
            #[arg(default = [1])] step: [usize; 1],
            #[arg] limit: Option<f32>,
        }
    };
    survives_every_slip(options, item);
}

#[test]
fn the_other_bodies_survive_every_slip() {
    let slots =
        quote!(#[input(untrainable)] x: Tensor, #[output] y: Vec<Tensor>, #[arg] mode: Mode);
    survives_every_slip(quote!(compose, crate = a::b), quote!(struct Slips { #slots }));
    survives_every_slip(quote!(native), quote!(struct Slips { #slots, #[state] table: Table }));
}

/// Text from a grammar that minds no types, ranks or scopes. `S`, `V` and `I` stand for a statement, a
/// value and an index.
fn drawn(form: &str, depth: usize, rng: &mut fastrand::Rng) -> String {
    const STATEMENTS: &str = "let t[i] = V#let t[i, k: I] = V#let u = V#y[I] += V#t[I] += V#y[I] max= V#y[I] = V#if I < I { S } else { S }#y[..] = V";
    const VALUES: &str = "x[i]#1.5#limit.or(V)#x[I].or(V)#V + V#V * V#-V#(V)#t[I]#y[I].or(V)#u#I#\
        b[I].or(V)#xs[I, I]#x[..]#y.grad[I]#float(I)#V.powi(I)#max(V, V)#clamp(V, V, V)#exp(V)#\
        if I < I { V } else { V }#if b.is_some() && !is_nan(V) { b[I] } else { V }#sum(|k| V)#\
        mean(|k: I..=I| V)#f(V)#{ let u = V; V }#logsumexp(|k| V)#sum(|k: 0..i| y[k] * V)#t[i - 1].or(V)#max(|.., k| V)#1e99";
    const INDICES: &str = "i#0#k#N#I + I#I - I#I * I#I / I#I % I#-I#ids[I]#step[I]#step.len()#int(V)#\
        argmax(|k| V)#I & I#I | I#{ let k = I; I }#..#9223372036854775807";
    let expand = |symbol: char| {
        let choices = match symbol {
            'S' => STATEMENTS,
            'V' => VALUES,
            'I' => INDICES,
            other => return other.to_string(),
        };
        // The first two of each kind need nothing more.
        let choices = Vec::from_iter(choices.split('#'));
        let end = if depth == 0 || rng.usize(..3) == 0 { 2 } else { choices.len() };
        drawn(choices[rng.usize(..end)], depth.saturating_sub(1), rng)
    };
    form.chars().map(expand).collect()
}

fn with_body(body: &str) -> (TokenStream, TokenStream) {
    let item = quote! {
        struct Drawn {
            #[input([N])] x: Tensor,
            #[input([N], int)] ids: Tensor,
            #[input([L, N])] xs: Vec<Tensor>,
            #[weight([N])] b: Option<Tensor>,
            #[output([N])] y: Tensor,
            #[arg] step: Vec<i64>,
            #[arg] limit: Option<f32>,
        }
    };
    (body.parse().unwrap(), item)
}

#[test]
fn random_bodies_are_expanded_or_refused() {
    const FORMS: [&str; 4] = [
        "forward { y[i] = V; }",
        "forward { fn f(u) { u * V } S; y[i] = V; S; }",
        "require(I < I), forward { y[i] = V; }",
        "forward { y[i] = x[i]; }, backward { x.grad[i] = V; }",
    ];
    let rounds = std::env::var("OPTASK_TEST_ROUNDS").map_or(600, |text| text.parse().unwrap());
    let accepted = (0..rounds).filter(|&seed| {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let (options, item) = with_body(&drawn(FORMS[seed % FORMS.len()], 4, &mut rng));
        is_accepted(&options, &item)
    });
    assert!((rounds / 10..rounds * 9 / 10).contains(&accepted.count()));
}

#[test]
fn a_body_has_up_to_512_statements() {
    let of = |count: usize| {
        with_body(&format!("forward {{ y[i] = x[i]; {} }}", "y[i] += x[i];".repeat(count - 1)))
    };
    let [(longest, item), (too_long, _)] = [512, 513].map(of);
    assert!(is_accepted(&longest, &item));
    let refusal = crate::operator(too_long, item).to_string();
    assert_eq!(refusal.matches("compile_error").count(), 1);
    assert!(refusal.contains("at most 512 statements, and this one has 513"));
}

#[test]
fn calls_of_calls_stop_at_a_limit() {
    let chain = |count: usize, body: &str| {
        let link =
            |at: usize| format!("fn f{}(v) {{ {} }}", at + 1, body.replace('f', &format!("f{at}")));
        let links: String = (0..count).map(link).collect();
        let (options, item) =
            with_body(&format!("forward {{ fn f0(v) {{ v }} {links} y[i] = f{count}(x[i]); }}"));
        crate::operator(options, item).to_string()
    };
    assert!(!chain(5, "f(v) * f(-v)").contains("compile_error"));
    for (refusal, words) in
        [(chain(40, "f(v) * f(-v)"), "65536 operations"), (chain(400, "-f(v)"), "deep")]
    {
        assert_eq!(refusal.matches("compile_error").count(), 1);
        assert!(refusal.contains(words), "{refusal}");
    }
}
