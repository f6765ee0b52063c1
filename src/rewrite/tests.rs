use super::fixture::{catalogue, check_rewrite, rewrite};
use super::*;

fn words(line: &str) -> Vec<&[u8]> {
    line.split(' ').map(str::as_bytes).collect()
}

/// The rewritten command, or the error line.
fn rewritten(line: &str) -> String {
    match rewrite(&catalogue(), &words(line)) {
        Ok(args) => String::from_utf8(args.join(&b' ')).unwrap(),
        Err(error) => error.line().to_owned(),
    }
}

fn with_spec<T>(line: &str, ask: impl FnOnce(&Spec, &[&[u8]]) -> T) -> T {
    let args = words(line);
    ask(catalogue().find(args[0]).unwrap().spec, &args)
}

#[test]
fn keys_get_the_prefix_and_nothing_else_does() {
    for (typed, expected) in [
        ("NS.SET k v", "set a:k v"),
        ("nS.gEt a:k", "get a:a:k"),
        ("NS.SHADOW NS.AS t NS.GET k", "get a:k"),
        ("NS.SHADOW RUN r GET k", "get a:k"),
        ("MSET k v l w", "mset a:k v a:l w"),
        ("BLPOP k l 0", "blpop a:k a:l 0"),
        ("ZUNIONSTORE d 2 k l WEIGHTS 1 2", "zunionstore a:d 2 a:k a:l WEIGHTS 1 2"),
        ("EVAL s 0 k", "eval s 0 k"),
        ("NS.XGROUP create s g 0", "xgroup create a:s g 0"),
        (
            "SORT store LIMIT by get BY w* GET # GET o* STORE by",
            "sort a:store LIMIT by get BY a:w* GET # GET a:o* STORE a:by",
        ),
        (
            "GEORADIUSBYMEMBER g STORE 1 km STORE STORE STOREDIST d",
            "georadiusbymember a:g STORE 1 km STORE a:STORE STOREDIST a:d",
        ),
        (
            "XREADGROUP GROUP STREAMS STREAMS STREAMS STREAMS >",
            "xreadgroup GROUP STREAMS STREAMS STREAMS a:STREAMS >",
        ),
        ("JSON.MGET k l $", "json.mget a:k a:l $"),
        ("PUBLISH c m", "publish a:c m"),
        ("PUBLISH a:c m", "publish a:a:c m"),
    ] {
        assert_eq!(rewritten(typed), expected);
    }
}

#[test]
fn a_keyword_with_a_nul_counts_as_the_server_counts_it() {
    assert_eq!(rewritten("SORT k STORE\0x d"), "sort a:k STORE\0x a:d");
    assert!(rewritten("GET\0x k").starts_with("ERR unknown command"));
}

#[test]
fn what_cannot_be_parsed_is_prefixed_to_the_end() {
    assert_eq!(rewritten("ZUNIONSTORE d 3 k l"), "zunionstore a:d 3 a:k a:l");
    assert_eq!(rewritten("ZUNIONSTORE d +1 k l"), "zunionstore a:d +1 a:k a:l");
    assert_eq!(rewritten("XREAD NEW STREAMS s 0"), "xread a:NEW a:STREAMS a:s a:0");
}

#[test]
fn commands_of_future_servers_fail_closed() {
    for line in ["FUTURE.KEYLESS", "FUTURE.KEYWORD k", "FUTURE.BLOCKING k", "NS.TENANT LIST"] {
        assert!(rewritten(line).starts_with("NOPERM"), "{line}");
    }
}

#[test]
fn bad_wrappers_get_clear_errors() {
    assert!(rewritten("NS.SHADOW ON").contains("NS.LOADTEST LOGIN"));
    assert!(rewritten("NS.AS a NS.AS b GET k").starts_with("NOPERM"));
    assert_eq!(rewritten("NS.SHADOW NS.AS a"), "ERR wrong number of arguments for 'ns.as' command");
    assert!(rewritten(&format!("{}GET k", "NS.SHADOW ".repeat(17))).contains("at most 16"));
    assert_eq!(rewritten(&format!("{}GET k", "NS.SHADOW ".repeat(16))), "get a:k");
}

#[test]
fn sparse_writes_demand_their_whole_extent() {
    let extent = |line| with_spec(line, |spec, args| demand(spec, args).extent);
    assert_eq!(extent("SETBIT k 80000 1"), 10001);
    assert_eq!(extent("SETRANGE k 1000 abc"), 1003);
    assert_eq!(extent("BITFIELD k GET u8 999999 SET u16 #500 1"), 1009);
}

#[test]
fn random_commands_keep_their_shape() {
    let catalogue = catalogue();
    let names: Vec<&[u8]> = catalogue.commands().iter().map(|spec| spec.name.as_bytes()).collect();
    let pool = words(
        "k 0 1 2 -1 99999999999999999999 STORE BY GET LIMIT STREAMS GROUP BLOCK COUNT EX DB SET # * create ns.as RUN",
    );
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..50_000 {
        let mut args = vec![*random.choice(&names).unwrap()];
        args.extend((0..random.usize(..9)).map(|_| *random.choice(&pool).unwrap()));
        check_rewrite(&catalogue, &args);
    }
}
