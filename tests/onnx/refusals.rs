//! What does not load, and what the message says.

use optask::onnx::Model;
use optask::prelude::*;

use crate::messages::*;

fn of_nodes(nodes: &[Message]) -> Message {
    model(graph(&[port("x", F32, "2")], &[], nodes, "y"))
}

#[test]
fn one_message_lists_every_node_attribute_and_type() {
    let branch = |line| Field::Message(graph(&[], &[], &[node(line)], "inner"));
    let nodes = [
        node("a = StringNormalizer x"),
        node("b = Relu a").attribute("slope", Field::Float(0.5)),
        node("c = Cast x").attribute("to", Field::Int(17)),
        node("d = Pad x pads").attribute("mode", Field::Bytes("mirror".into())),
        node("e = com.microsoft:Attention x x x"),
        node("f = Exp pads"),
        node("g = ai.onnx.ml:Scaler x"),
        node("h = StringNormalizer x"),
        node("i = LeakyRelu x").attribute("alpha", Field::Int(1)),
        node("y = If flag")
            .attribute("then_branch", branch("inner = SequenceAt x"))
            .attribute("else_branch", branch("inner = local:Twice x")),
    ];
    let inputs = [port("x", F32, "2"), port("flag", BOOL, ""), port("wide", 13, "1")];
    let weights = [ints("pads", &[2], &[1, 1]), header("text", 8, &[0])];
    let twice = function("Twice", "a", &[node("b = Unheard a")], "b");
    let lines = [
        "StringNormalizer: the operator is not supported (at `a`, `h`)",
        "Relu: the attribute `slope` is not supported (at `b`)",
        "Cast: the type float8e4m3fn in `to` is not supported (at `c`)",
        "Pad: the attribute `mode` is `mirror`, which is none of constant, reflect",
        "com.microsoft::Attention: the operator is not supported; define it",
        "Exp: the type i64 is not supported; input 0 takes floats (at `f`)",
        "ai.onnx.ml::Scaler: there is no operator",
        "LeakyRelu: the attribute `alpha` must have the type Float",
        "SequenceAt: the operator is not supported (at `inner`)",
        "Unheard: the operator is not supported (at `b`)",
        "the type uint64 is not supported (at `wide`)",
        "the type string is not supported (at `text`)",
    ];
    assert_error(model(graph(&inputs, &weights, &nodes, "y")).all(25, [twice]).load(), &lines);
}

#[test]
fn a_graph_that_means_nothing_is_an_error() {
    for (lines, words) in [
        (&["a = Add x y", "y = Relu a"][..], "a cycle"),
        (&["y = Relu y"], "a cycle: `y`"),
        (&["y = Relu z"], "nothing defines it (at `z`)"),
        (&["y = Relu x", "y = Neg x"], "defined twice (at `y`)"),
        (&["y = Add x"], "Add: input 1 is missing"),
        (&["y = Relu x x"], "2 inputs are not supported"),
        (&["y = Concat x x"], "the attribute `axis` is missing"),
        (&["a = Shape x", "y = Add x a"], "input 1 holds i64, but an earlier one f32"),
        (&["y = Gelu x"], "opset 18 is not supported; the first is 20"),
    ] {
        assert_error(of_nodes(&Vec::from_iter(lines.iter().map(|it| node(it)))).load(), &[words]);
    }
    let future = Message::default().all(8, [Message::default().int(2, 99)]);
    let future = future.all(7, [graph(&[port("y", F32, "")], &[], &[], "y")]);
    assert_error(future.load(), &["opset 99 is not supported"]);
}

#[test]
fn nodes_may_come_in_any_order_and_in_long_chains() -> Result<()> {
    let link = |at: usize| node(&format!("v{} = Neg v{at}", at + 1));
    let nodes = Vec::from_iter((0..20_001).rev().map(link));
    let chain = model(graph(&[], &[ints("v0", &[], &[3])], &nodes, "v20001")).load()?;
    assert_eq!(chain.forward(&[])?[0].item::<i64>()?, -3);
    Ok(())
}

#[test]
fn every_truncated_file_is_an_error() {
    let bytes = layer().bytes();
    for length in 0..bytes.len() {
        assert_error(Model::from_bytes(&bytes[..length]), &["truncated"]);
    }
    assert_error(Model::from_bytes(b"version https://git-lfs"), &["git lfs pull"]);
    let folder = tempfile::tempdir().unwrap();
    assert_error(Model::load(folder.path()), &["not a regular file"]);
    assert_error(Model::load(folder.path().join("absent.onnx")), &["cannot load", "absent.onnx"]);
}

#[test]
fn sizes_past_the_limits_are_errors() {
    let stored = |tensor| model(graph(&[], &[tensor], &[], "w")).load();
    assert_error(stored(floats("w", &[1 << 40], &[1.0])), &["`w`", "4 bytes of data"]);
    assert_error(stored(floats("w", &[1 << 40, 1 << 40], &[])), &["over 2^56 elements"]);
    assert_error(stored(floats("w", &[-1], &[])), &["an extent is -1"]);
    assert_error(stored(floats("w", &[1; 17], &[1.0])), &["16 axes"]);
    let blocks = node("y = DepthToSpace x").attribute("blocksize", Field::Int(1 << 40));
    assert_error(of_nodes(&[blocks]).load(), &["`blocksize` has 1099511627776"]);

    let nest = |inner: Message, _| {
        let branch = node("y = If x").attribute("then_branch", Field::Message(inner));
        graph(&[], &[], &[branch], "y")
    };
    assert_error(model((0..200).fold(Message::default(), nest)).load(), &["nested deeper"]);
    let calls = of_nodes(&[node("y = local:F0 x")]);
    let endless = function("F0", "a", &[node("b = local:F0 a")], "b");
    assert_error(calls.clone().all(25, [endless]).load(), &["calls itself"]);
    // Four levels of a hundred calls each.
    let level = |at: usize| {
        let call = |call| node(&format!("b{call} = local:F{} a", at + 1));
        function(&format!("F{at}"), "a", &Vec::from_iter((0..100).map(call)), "b0")
    };
    let functions = (0..4).map(level).chain([function("F4", "a", &[], "a")]);
    assert_error(calls.all(25, functions).load(), &["limit of 262144 nodes"]);

    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 31).unwrap();
    assert_error(Model::load(&file), &["the limit is 2 GiB"]);
}

#[test]
fn external_data_must_lie_in_the_folder_of_the_model() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside.bin"));
    std::fs::create_dir_all(folder.join("parts")).unwrap();
    let bytes = [1f32, 2.0, 3.0].map(f32::to_le_bytes).concat();
    [&outside, &folder.join("parts/w.bin")]
        .iter()
        .for_each(|it| std::fs::write(it, &bytes).unwrap());
    std::os::unix::fs::symlink(&outside, folder.join("link.bin")).unwrap();
    let load = |entries: &[(&str, &str)]| {
        let entry = |&(key, value): &(&str, &str)| {
            Message::default().words(1, key).with(2, Field::Bytes(value.into()))
        };
        let tensor = header("w", F32, &[2]).all(13, entries.iter().map(entry)).int(14, 1);
        let bytes = model(graph(&[], &[tensor], &[], "w")).bytes();
        assert_error(Model::from_bytes(&bytes), &["only a model from a file"]);
        std::fs::write(folder.join("model.onnx"), bytes).unwrap();
        Model::load(folder.join("model.onnx"))
    };
    let inside = ("location", "parts/w.bin");
    assert_close(&load(&[inside, ("offset", "4"), ("length", "8")])?.forward(&[])?[0], &[2.0, 3.0]);
    for location in
        ["../outside.bin", "parts/../../outside.bin", "link.bin", outside.to_str().unwrap()]
    {
        assert_error(load(&[("location", location)]), &["outside the model's folder"]);
    }
    assert_error(load(&[inside, ("offset", "8")]), &["12 bytes, too few"]);
    assert_error(load(&[inside, ("offset", "-4")]), &["`-4`, not a count"]);
    assert_error(load(&[inside, ("length", "12")]), &["its shape needs 8"]);
    assert_error(load(&[("location", "parts")]), &["not a regular file"]);
    assert_error(load(&[("location", "absent.bin")]), &["absent.bin"]);
    Ok(())
}

#[test]
fn a_bad_call_names_the_input_or_the_node() -> Result<()> {
    let (layer, x) = (layer().load()?, Tensor::ones(&[3, 2])?);
    assert_error(layer.forward(&[&x]), &["`x` is f32[3, 2], but the model takes f32[batch, 1, 2]"]);
    assert_error(layer.forward(&[]), &["the model takes `x`"]);
    assert_error(layer.run(&[("z", x)]), &["there is no input `z`"]);
    let x = Tensor::ones(&[2])?;
    let call = |line, ids: &[i64]| {
        let ids = ints("ids", &[ids.len() as i64], ids);
        model(graph(&[port("x", F32, "2")], &[ids], &[node(line)], "y")).load()?.forward(&[&x])?[0]
            .eval()
    };
    assert_error(call("y = Reshape x ids", &[3]), &["the Reshape node `y`: a tensor of shape [2]"]);
    assert_error(call("y = Gather x ids", &[-3]), &["the index -3 is outside an axis of 2"]);
    assert_error(call("y = Gather x ids", &[0, 2]), &["Gather", "2"]);
    assert_error(call("y = GatherND x ids", &[2]), &["2"]);
    Ok(())
}
