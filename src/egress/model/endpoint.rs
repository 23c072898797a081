//! Which paths a route carries, and what each does. One table serves every provider, as many speak
//! several dialects. Nothing is tidied, so the path judged is the path sent.

use hyper::Method;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// Chat Completions, whose streams report usage only when asked.
    Chat,
    /// Any other call that writes text.
    Text,
    /// Embeddings, images and speech.
    Media,
    /// The same, from an uploaded form.
    MediaForm,
    /// Google's context cache, which is also charged for by the hour.
    Cache,
    /// Spends nothing, and shows nothing that the run could not have a model repeat.
    Free,
    /// Makes a conversation, or adds to one.
    Conversation,
    /// Makes a file.
    Upload,
    /// Reads or removes something stored. The run must have made it.
    Stored,
    /// Shows or changes what else the account holds.
    Account,
    /// Starts work that spends money where no meter sees it.
    Job,
}

use Endpoint::*;

impl Endpoint {
    pub fn is_billed(self) -> bool {
        matches!(self, Chat | Text | Media | MediaForm | Cache | Job)
    }

    /// Whether the provider may store something, and give its id in the reply.
    pub fn creates(self) -> bool {
        matches!(self, Text | Cache | Conversation | Upload | Job)
    }
}

/// Paths below the API's version. `*` is a name, and `**` names with slashes between them.
#[rustfmt::skip]
const VERSIONED: &[(&str, Endpoint, &str)] = &[
    // OpenAI
    ("POST", Chat, "chat/completions completions"),
    ("POST", Text, "responses responses/compact fim/completions"),
    ("POST", Media, "embeddings images/generations audio/speech"),
    ("POST", MediaForm, "audio/transcriptions audio/translations images/edits"),
    ("POST", Free, "responses/input_tokens moderations"),
    ("GET", Free, "models models/** conversations/**"),
    ("POST", Conversation, "conversations conversations/* conversations/*/items"),
    ("POST", Upload, "files"),
    ("GET", Stored, "files/* files/*/content responses/* responses/*/input_items"),
    ("DELETE", Stored, "files/* responses/* conversations/**"),
    ("GET", Account, "files batches batches/* fine_tuning/jobs fine_tuning/jobs/**"),
    ("POST", Job, "batches fine_tuning/jobs"),
    ("POST", Account, "batches/*/cancel responses/*/cancel fine_tuning/jobs/*/cancel"),
    // Anthropic, also on Vertex
    ("POST", Free, "messages/count_tokens models/count-tokens:rawPredict"),
    ("POST", Text, "messages models/*:rawPredict models/*:streamRawPredict"),
    ("POST", Job, "messages/batches"),
    ("GET", Account, "messages/batches messages/batches/**"),
    // Google
    ("POST", Text, "models/*:generateContent models/*:streamGenerateContent interactions"),
    ("POST", Text, "tunedModels/*:generateContent endpoints/*:generateContent"),
    ("POST", Media, "models/*:embedContent models/*:batchEmbedContents models/*:predict"),
    ("POST", Free, "models/*:countTokens models/*:computeTokens"),
    ("POST", Cache, "cachedContents"),
    ("GET", Stored, "interactions/* cachedContents/*"),
    ("DELETE", Stored, "interactions/* cachedContents/*"),
    ("POST", Job, "models/*:batchGenerateContent models/*:predictLongRunning"),
    ("POST", Job, "batchPredictionJobs tuningJobs"),
    ("GET", Account, "cachedContents batchPredictionJobs batchPredictionJobs/* operations/*"),
    ("GET", Account, "tuningJobs tuningJobs/*"),
    ("POST", Account, "models/*:fetchPredictOperation interactions/*/cancel"),
    ("DELETE", Account, "batches/* batchPredictionJobs/*"),
    ("PATCH", Account, "models/* tunedModels/*"),
];

/// Whole paths.
#[rustfmt::skip]
const UNVERSIONED: &[(&str, Endpoint, &str)] = &[
    // Ollama, but not pulling, pushing or removing models
    ("POST", Text, "/api/chat /api/generate"),
    ("POST", Media, "/api/embed /api/embeddings"),
    ("POST", Free, "/api/show"),
    ("HEAD", Free, " /"),
    ("GET", Free, "/api/tags /api/ps /api/version"),
    // Bedrock
    ("POST", Text, "/model/*/invoke /model/*/invoke-with-response-stream"),
    ("POST", Text, "/model/*/converse /model/*/converse-stream"),
    ("POST", Free, "/model/*/count-tokens"),
    ("GET", Free, "/inference-profiles"),
    // Gemini with a Google login
    ("POST", Text, "/v1internal:generateContent /v1internal:streamGenerateContent"),
    ("POST", Free, "/v1internal:countTokens"),
    // Google's uploads
    ("POST", Upload, "/upload/*/files"),
];

/// A path that a route carries.
pub struct Call {
    pub endpoint: Endpoint,
    /// What stood for the `*`, or Azure's deployment: a model, or the id of something stored.
    pub name: Option<String>,
}

impl Call {
    /// `None` for all else, such as keys, members and billing.
    pub fn of(method: &Method, path: &str) -> Option<Self> {
        find(UNVERSIONED, method, path).or_else(|| {
            let (rest, deployment) = below_version(path)?;
            let call = find(VERSIONED, method, rest)?;
            Some(Self { name: call.name.or(deployment), ..call })
        })
    }
}

pub fn is_version(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|rest| {
        rest.starts_with(|first: char| first.is_ascii_digit())
            && rest.bytes().all(|byte| byte.is_ascii_alphanumeric())
    })
}

/// Takes off `/v1`, Azure's `/openai/deployments/NAME`, and Vertex's project, place and publisher.
fn below_version(path: &str) -> Option<(&str, Option<String>)> {
    let azure = path.strip_prefix("/openai/");
    let (first, after) = azure.or(path.strip_prefix('/'))?.split_once('/').unwrap_or_default();
    let mut rest = if is_version(first) { after } else { azure? };
    let mut take = |collection: &str| {
        let (name, after) = rest.strip_prefix(collection)?.split_once('/')?;
        decoded_name(name).inspect(|_| rest = after)
    };
    let [deployment, ..] =
        ["deployments/", "projects/", "locations/", "publishers/"].map(&mut take);
    // Google's server for OpenAI's clients.
    Some((rest.strip_prefix("openai/").unwrap_or(rest), deployment))
}

fn find(table: &[(&str, Endpoint, &str)], method: &Method, path: &str) -> Option<Call> {
    let mut rows = table.iter().filter(|row| row.0 == method);
    rows.find_map(|&(_, endpoint, patterns)| {
        patterns.split(' ').find_map(|pattern| {
            let Some((before, after)) = pattern.split_once('*') else {
                return (pattern == path).then_some(Call { endpoint, name: None });
            };
            let name = path.strip_prefix(before)?.strip_suffix(after.trim_start_matches('*'))?;
            let is_deeper = name.contains('/') && !after.starts_with('*');
            let name = decoded_name(name).filter(|_| !is_deeper)?;
            // A second verb must not hide in a name.
            let has_verb = after.starts_with(':') && name.contains(':');
            (!has_verb).then_some(Call { endpoint, name: Some(name) })
        })
    })
}

/// SDKs escape the slashes and colons in `org/model` and in Amazon's names. No piece can be `..`.
fn decoded_name(name: &str) -> Option<String> {
    let escapes = [("%2F", "/"), ("%2f", "/"), ("%3A", ":"), ("%3a", ":"), ("%40", "@")];
    let name = escapes.iter().fold(name.to_owned(), |name, (from, to)| name.replace(from, to));
    let is_plain = |piece: &str| {
        piece.starts_with(|first: char| first.is_ascii_alphanumeric() || "@~".contains(first))
            && piece.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:@~".contains(&byte))
    };
    name.split('/').all(is_plain).then_some(name)
}
