//! Tells a GraphQL query from a mutation, and reads the one form of mutation that `gh` sends.

#[derive(Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    Query,
    /// `mutation Name($variable: Type) { field(input: $variable) { ... } }`, and nothing else.
    Mutation {
        field: &'a str,
        variable: &'a str,
    },
    Unknown,
}

impl<'a> Operation<'a> {
    pub fn of(document: &'a str) -> Self {
        // The keyword has no other spelling.
        if document.contains("mutation") {
            mutation(document).unwrap_or(Self::Unknown)
        } else {
            Self::Query
        }
    }
}

fn mutation(document: &str) -> Option<Operation<'_>> {
    let tokens = tokens(document)?;
    let body = tokens.iter().position(|token| *token == "{")?;
    let (header, body) = tokens.split_at(body);
    let ["{", field, "(", "input", ":", "$", variable, ")", selection @ .., "}"] = body else {
        return None;
    };
    // The selection's own bracket must be the last to close, or another field would follow it.
    let mut depth = 0;
    let depths = selection.iter().map(|token| {
        depth += i32::from(*token == "{") - i32::from(*token == "}");
        depth
    });
    let closes_at = depths.into_iter().position(|depth| depth <= 0)?;
    let is_alone = closes_at > 0 && closes_at + 1 == selection.len();
    (header.first() == Some(&"mutation") && is_alone)
        .then_some(Operation::Mutation { field, variable })
}

/// `None` for strings, comments, default values and directives, in which a bracket could hide.
fn tokens(mut text: &str) -> Option<Vec<&str>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start_matches([' ', '\t', '\r', '\n', ',']);
        let length = match text.bytes().next() {
            None => return Some(tokens),
            Some(mark) if b"{}()[]:$!.".contains(&mark) => 1,
            Some(_) => text.bytes().take_while(|b| b.is_ascii_alphanumeric() || *b == b'_').count(),
        };
        let (token, rest) = text.split_at(Some(length).filter(|length| *length > 0)?);
        tokens.push(token);
        text = rest;
    }
}
