use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

#[test]
fn secrets_are_hidden_and_their_surroundings_kept() {
    // Keys are put together here so that no secret scanner takes this file for a leak.
    let body = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8";
    for (template, secret) in [
        ("key {}.", format!("sk-ant-api03-{body}")),
        ("line\\n{} and", format!("ghp_{body}")),
        ("https://example.com/v1?key={}&alt=sse", format!("AIza{body}")),
        ("id {}", format!("AKIA{}", "ABCDEFGH23456789")),
        ("jwt {} end", format!("eyJ{body}.{body}.{body}")),
        ("a\n{}\nb", format!("-----BEGIN {0}-----\n{body}\n-----END {0}-----", "EC PRIVATE KEY")),
        ("postgres://app:{}@db:5432/x", "p@ss:w0rd".into()),
        ("postgres://app:{}@db:5432/x", "k7/Md+x/y=".into()),
        ("amqp://:{}@queue", "/k7Md".into()),
        ("password = Secret(\"{}\")", "x".into()),
        ("token: Some(SecretString::from('{}'))", "a b".into()),
        ("api_key = b\"{}\"", "abc".into()),
        ("DB_PASSWORD={} make", "hunter2;&x".into()),
        ("password: {}\r\nuser: me", "swordfish".into()),
        (r#"{"apiKey": "{}", "n": 1}"#, r#"two \" wörds"#.into()),
        (r#"{\"client_secret\":\"{}\"}"#, "abc".into()),
        ("curl -H 'Authorization: {}' x", "Basic dXNlcjpwdw==".into()),
        ("sent Bearer {} twice", "abc.123-def".into()),
        ("tool --token {} --verbose", "abc123".into()),
        ("tool --api-key={}", "abc".into()),
        ("curl -u me:{} x", "hunter2".into()),
        ("AWS_SECRET_ACCESS_KEY={}", "/k7Md/ENG+bPx".into()),
    ] {
        assert_eq!(text(&template.replace("{}", &secret)), template.replace("{}", REDACTED));
    }
}

#[test]
fn a_password_that_only_its_program_marks_is_hidden() {
    for template in [
        "mysql -u root -p{} shop",
        "docker exec db /usr/bin/mariadb-dump -p{}",
        "sshpass -p {} ssh -p 22 host mysql -p{}",
        "sshpass -p{} scp a b:",
        "redis-cli -h redis-1 -a {} ping",
        "docker login mysql.example.com -u me -p {}",
        "unzip -P {} a.zip",
        "7z x -p{} a.7z",
        "smbclient //host/share -U me%{}",
        "curl --user=me:{} -ume:{} example.com",
        "openssl pkcs12 -passin pass:{} -in a.p12",
        "keytool -list -storepass {}",
        "aws configure set aws_secret_access_key {}",
        "npm config set //example.com/:_authToken {}",
    ] {
        let (typed, clean) = (template.replace("{}", "hunter2"), template.replace("{}", REDACTED));
        assert_eq!(text(&format!("sh -c '{typed}'")), format!("sh -c '{clean}'"));
        let mut words = Value::from_iter(typed.split(' '));
        json(&mut words);
        assert_eq!(words, Value::from_iter(clean.split(' ')));
    }
    assert_eq!(
        text("mysql -p'a b' x; zip -P 'a b' x"),
        "mysql -p[REDACTED] x; zip -P [REDACTED] x"
    );
}

#[test]
fn what_a_record_needs_is_kept() {
    for kept in [
        "/home/me/sk-learn-experiments-2024/task-0123456789abcdef0123",
        "550e8400-e29b-41d4-a716-446655440000",
        "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
        "tokens=1200 maxTokens: 5000 --max-tokens 100",
        "cannot read /home/me/.ari/token: Permission denied",
        "invalid token: it has expired; send a Bearer token",
        "GOOGLE_APPLICATION_CREDENTIALS=/home/me/key.json PWD=/tmp TOKEN=$TOKEN",
        "docker run -u 1000:1000 --password-stdin npm_config_registry_for_this_project_only",
        "ssh://git@example.com:22/x https://example.com:8080/a@b",
        "file://C:/Users/me@home http://localhost:$PORT/a@b http://host:dev/@scope/a",
        "use token::Kind; if token == other",
        "mysql -p shop; mkdir -p a/b && ssh -p22 host",
        "docker run -p 8080:80 app; sshpass -e ssh -p 22 host; git config user.name me",
    ] {
        assert!(matches!(text(kept), Cow::Borrowed(_)), "{}", text(kept));
    }
}

#[test]
fn registered_values_are_hidden_in_each_spelling() {
    assert_eq!(text("xplain/\"value\"x"), "xplain/\"value\"x");
    register("plain/\"value\"\n");
    register("qzq");
    register("");
    for spelling in ["plain/\"value\"", r#"plain/\"value\""#, "plain%2F%22value%22"] {
        assert_eq!(text(&format!("x{spelling}x")), "x[REDACTED]x");
    }
    assert_eq!(text("qzq aqzqa"), "[REDACTED] aqzqa");
}

#[test]
fn json_hides_fields_and_arguments_but_not_counts() {
    let mut details = json!({
        "argv": ["tool", "--password", "two words", "--max-tokens", "5", "A_TOKEN=abc"],
        "nested": [{"apiKey": "abc", "pin": 1234, "tokens": 12, "maxTokens": 99, "tokenId": "t1"}],
        "TOKEN=a": 1, "TOKEN=b": 2,
    });
    json(&mut details);
    let expected = json!({
        "argv": ["tool", "--password", REDACTED, "--max-tokens", "5", "A_TOKEN=[REDACTED]"],
        "nested": [{"apiKey": REDACTED, "pin": REDACTED, "tokens": 12, "maxTokens": 99, "tokenId": "t1"}],
        "TOKEN=[REDACTED]": 1, "TOKEN=[REDACTED] 3": 2,
    });
    assert_eq!(details, expected);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn a_key_is_hidden_whatever_comes_before_it(
        before in r#"(token|--password|-u|Bearer|cookie|sk-|://|-----BEGIN |%2|[ :="'\\@/\né密a1]){0,12}"#,
    ) {
        let key = format!("ghp_{}", "Z9".repeat(18));
        let line = format!("{before} {key} {before}");
        prop_assert!(!text(&line).contains("Z9"));
    }
}
