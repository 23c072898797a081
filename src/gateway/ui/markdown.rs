//! Markdown as a flat list of parts, from which the page builds elements. No HTML is ever made,
//! and HTML in the source stays text.
//!
//! A string is text, `[name, attributes]` opens an element, and `null` closes the last one opened.

use pulldown_cmark::{Alignment, Event, Options, Parser, Tag, TagEnd};
use serde_json::{Value, json};

use crate::base::text::printable;

/// `is_page` says whether the manual has a page with that id.
pub fn parts(markdown: &str, own_id: &str, is_page: &dyn Fn(&str) -> bool) -> Vec<Value> {
    let (mut parts, mut in_head) = (Vec::new(), false);
    let (mut columns, mut column) = (Vec::new(), 0);
    let plain = |name: &str| json!([name, {}]);
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Start(tag) => parts.push(match tag {
                Tag::Paragraph => plain("p"),
                Tag::Heading { level, .. } => plain(&level.to_string()),
                Tag::BlockQuote(_) => plain("blockquote"),
                Tag::CodeBlock(_) | Tag::HtmlBlock => plain("pre"),
                Tag::List(Some(start)) => json!(["ol", {"start": start}]),
                Tag::List(None) => plain("ul"),
                Tag::Item => plain("li"),
                Tag::Emphasis => plain("em"),
                Tag::Strong => plain("strong"),
                Tag::Strikethrough => plain("del"),
                Tag::Table(alignments) => {
                    columns = alignments;
                    plain("table")
                }
                Tag::TableHead | Tag::TableRow => {
                    (in_head, column) = (matches!(tag, Tag::TableHead), 0);
                    plain("tr")
                }
                Tag::TableCell => {
                    column += 1;
                    let is_right = columns.get(column - 1) == Some(&Alignment::Right);
                    let class = if is_right { "number" } else { "" };
                    json!([if in_head { "th" } else { "td" }, {"class": class}])
                }
                Tag::Link { dest_url, .. } => link(&dest_url, own_id, is_page),
                // An image shows as its description, so that reading a page fetches nothing.
                Tag::Image { .. } => json!(["span", {"class": "picture"}]),
                _ => plain("span"),
            }),
            Event::End(_) => parts.push(Value::Null),
            // A table's cell has no other way to break a line.
            Event::InlineHtml(text) if &*text == "<br>" => parts.extend([plain("br"), Value::Null]),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                let lines = text.replace("\r\n", "\n").replace('\t', "    ");
                parts.push(lines.split('\n').map(printable).collect::<Vec<_>>().join("\n").into());
            }
            Event::Code(text) => {
                parts.extend([plain("code"), printable(&*text).into(), Value::Null])
            }
            Event::SoftBreak => parts.push(" ".into()),
            Event::HardBreak => parts.extend([plain("br"), Value::Null]),
            Event::Rule => parts.extend([plain("hr"), Value::Null]),
            _ => {}
        }
    }
    parts
}

/// Each heading with the plain text under it, a paragraph or a table's row to a line.
pub fn sections(markdown: &str) -> Vec<(String, String)> {
    let (mut sections, mut in_heading) = (Vec::new(), false);
    let (mut heading, mut body) = (String::new(), String::new());
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        let text = if in_heading { &mut heading } else { &mut body };
        match event {
            Event::Start(Tag::Heading { .. }) => {
                sections.push((std::mem::take(&mut heading), std::mem::take(&mut body)));
                in_heading = true;
            }
            Event::End(TagEnd::Heading(_)) => in_heading = false,
            Event::Text(part) | Event::Code(part) => text.push_str(&part),
            Event::SoftBreak | Event::InlineHtml(_) | Event::End(TagEnd::TableCell) => {
                text.push(' ')
            }
            Event::End(TagEnd::Paragraph | TagEnd::Item | TagEnd::TableHead | TagEnd::TableRow) => {
                text.push('\n')
            }
            _ => {}
        }
    }
    sections.push((heading, body));
    sections
}

/// To a page of the manual, or over HTTP. Any other link keeps only its text.
fn link(url: &str, own_id: &str, is_page: &dyn Fn(&str) -> bool) -> Value {
    if ["https://", "http://"].iter().any(|scheme| url.starts_with(scheme)) {
        let url = printable(url);
        return json!(["a", {"href": url, "title": url, "rel": "noreferrer", "target": "_blank"}]);
    }
    let (path, heading) = url.split_once('#').unwrap_or((url, ""));
    let name = path.rsplit('/').next().and_then(|name| name.strip_suffix(".md"));
    match if path.is_empty() { Some(own_id) } else { name }.filter(|id| is_page(id)) {
        Some(id) => {
            let heading: String = form_urlencoded::byte_serialize(heading.as_bytes()).collect();
            json!(["a", {"href": format!("#/manual/{id}?heading={heading}")}])
        }
        None => json!(["span", {}]),
    }
}
