//! A command's arity and documentation, from a usage line such as `tenant [GRACE seconds]`.
//!
//! Words in capitals are keywords, brackets make a group optional, and `...` lets it repeat.

use crate::host::{ArgumentDoc, Metadata};

/// `names` is the number of words that name the command: 2 for a subcommand.
pub fn metadata(names: i32, usage: &str, summary: &str, flags: &str, categories: &str) -> Metadata {
    let (mut arguments, mut required) = (Vec::new(), 0);
    for (group, optional) in usage.split(['[', ']']).zip([false, true].into_iter().cycle()) {
        let words = group.split_whitespace().filter(|&word| word != "...").map(word_doc);
        if optional {
            let flags = ["optional"]
                .into_iter()
                .chain(group.ends_with("...").then_some("multiple"))
                .map(String::from)
                .collect();
            arguments.push(ArgumentDoc {
                name: "option".into(),
                kind: "block".into(),
                flags,
                parts: words.collect(),
                token: None,
            });
        } else {
            required += words.clone().count() as i32;
            arguments.extend(words);
        }
    }
    Metadata {
        flags: flags.into(),
        categories: categories.into(),
        arity: if usage.contains('[') { -(names + required) } else { names + required },
        summary: summary.into(),
        arguments,
        ..Metadata::default()
    }
}

fn word_doc(word: &str) -> ArgumentDoc {
    let is_keyword = !word.contains(char::is_lowercase);
    ArgumentDoc {
        name: word.to_lowercase(),
        kind: if is_keyword { "pure-token" } else { "string" }.into(),
        token: is_keyword.then(|| word.into()),
        ..ArgumentDoc::default()
    }
}

/// The two lines of one command in a `HELP` reply.
pub fn help_lines(name: &str, usage: &str, summary: &str) -> [crate::host::Value; 2] {
    [format!("{} {usage}", name.to_uppercase()).trim_end().to_owned(), format!("    {summary}")]
        .map(crate::host::Value::Status)
}
