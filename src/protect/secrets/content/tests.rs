use super::*;

fn shown(check: Check, text: &str) -> Option<String> {
    let finding = check.inspect(text.as_bytes())?;
    Some(finding.shown.map_or("WHOLE".into(), |shown| String::from_utf8(shown).unwrap()))
}

#[test]
fn a_value_is_taken_out_and_the_syntax_stays() {
    for (text, expected) in [
        ("a=1\r\n//r.example/:_authToken=abc\r\n", "a=1\r\n//r.example/:_authToken=\r\n"),
        ("\u{feff}_AUTH = abc", "_AUTH = "),
        ("; _password=abc\n", "; _password=\n"),
        ("npmAuthToken: abc\nb: 1\n", "npmAuthToken: \"\"\nb: 1\n"),
        ("password:\n  abc\nb: 1\n", "password:\n  \"\"\nb: 1\n"),
        ("password: 'a''b'\n", "password: ''\n"),
        ("password: correct horse\n", "password: \"\"\n"),
        ("- name: DB_PASSWORD\n  value: abc\n", "- name: DB_PASSWORD\n  value: \"\"\n"),
        (r#"{"apiKey":"a\"b","n":1,"password":12}"#, r#"{"apiKey":"","n":1,"password":""}"#),
        (r#"{"Authorization": "Bearer abc"}"#, r#"{"Authorization": ""}"#),
        (r#"["--token", "abc", "--api-key=abc", "x"]"#, r#"["--token", "", "--api-key=", "x"]"#),
        (r#"{"url": "https://m.example/?token=abc"}"#, r#"{"url": "https://m.example/?token="}"#),
        (r#"{"github-oauth": {"github.com": "abc"}}"#, r#"{"github-oauth": {"github.com": ""}}"#),
        (r#"{"auth": {"type": "a", "token": "abc"}}"#, r#"{"auth": {"type": "a", "token": ""}}"#),
        ("db_password = \"abc\" # x\n", "db_password = \"\" # x\n"),
        ("export A=1 API_TOKEN='abc' B=2", "export A=1 API_TOKEN='' B=2"),
        ("export TOKEN=${TOKEN:-abc}", "export TOKEN="),
        ("export STRIPE=q7Zk2Lm9Xw4Rt8Vb1Nc6Hs3J", "export STRIPE="),
        ("index-url = https://me:abc@m.example/s\n", "index-url = https://m.example/s\n"),
        ("<password>abc</password>", "<password></password>"),
        ("<password><![CDATA[abc]]></password>", "<password><![CDATA[]]></password>"),
        (
            r#"<add key="ClearTextPassword" value="abc"/>"#,
            r#"<add key="ClearTextPassword" value=""/>"#,
        ),
        ("define('DB_PASSWORD', 'abc');", "define('DB_PASSWORD', '');"),
        ("\"//r.example/:_authToken\" \"abc\"", "\"//r.example/:_authToken\" \"\""),
        ("machine a login b password abc\n", "machine a login b password \"\"\n"),
        ("BUNDLE_GEMS__EXAMPLE__COM: \"me:abc\"", "BUNDLE_GEMS__EXAMPLE__COM: \"\""),
        ("export A_TOKEN=$(cat a) B_TOKEN=abc", "export A_TOKEN=$(cat a) B_TOKEN="),
        ("{password: ${A}, token: 'abc'}", "{password: ${A}, token: ''}"),
        ("TOKEN = getenv(\"TOKEN\", \"abc\")", "TOKEN = getenv(\"TOKEN\", \"\")"),
        ("API_KEY_2=3f9a1c77d0b24e58a6c1", "API_KEY_2="),
        ("password: !!str abc", "password: \"\""),
        ("password = Secret(\"abc\")", "password = Secret(\"\")"),
        ("TOKEN = pydantic.SecretStr('abc')", "TOKEN = pydantic.SecretStr('')"),
        ("DB=postgres://app:k7/Md+x@db/app", "DB=postgres://db/app"),
        ("export DATADOG=3f9a1c77d0b24e58a6c13f9a1c77d0b2", "export DATADOG="),
        ("self.token = 'abc'", "self.token = ''"),
        ("<!--\n<password>abc</password> -->", "<!--\n<password></password> -->"),
        (
            "A=https://hooks.slack.com/services/T0123/B0123/3f9a1c77d0b24e58a6c1aaaa",
            "A=https://hooks.slack.com/services/",
        ),
        ("api_keys:\r\n  - 3f9a1c77d0b24e58a6c1\r\n", "WHOLE"),
        ("SECRET_KEY = (\n    'abc'\n)\n", "WHOLE"),
        ("token: |\n  abc\n", "WHOLE"),
        ("token = <<EOF\nabc\nEOF\n", "WHOLE"),
        ("token = \"\"\"\nabc\"\"\"\n", "WHOLE"),
        ("TOKEN='ab\nc'\n", "WHOLE"),
        ("kind: Secret\r\ndata:\r\n  db: YWJj\r\n", "WHOLE"),
    ] {
        assert_eq!(shown(Check::Settings, text).as_deref(), Some(expected), "{text}");
    }
}

#[test]
fn what_stands_in_for_a_secret_is_none() {
    for text in [
        "//r.example/:_authToken=${NPM_TOKEN}\nalways-auth=true\n",
        "npmAuthToken: \"${NPM_TOKEN:-}\"\r\n",
        "export API_KEY=$(pass show api)\nexport B_TOKEN=\"$OTHER\"\nexport C_TOKEN=",
        r#"{"env": {"API_KEY": "<your key>", "TOKEN": "YOUR_TOKEN_HERE", "B_KEY": "{env:B}"}}"#,
        r#"{"Authorization": "Bearer ${TOKEN}", "max_tokens": 4096, "auth": {"type": "oauth"}}"#,
        "token = \"ghp_xxxxxxxxxxxxxxxxxxxxxxxx\"\npassword = \"changeme\"\n",
        "password: <%= ENV[\"DB_PASSWORD\"] %>\nsecret: {{ .Values.secret }}\n",
        "SECRET_KEY = os.getenv(\"SECRET_KEY\")\n",
        "# token: ask the team for one\n# the password is in the vault\n",
        "partition_key = \"id\"\nami = \"ami-0123456789abcdef0\"\nkey = \"prod/eu1/terraform.tfstate\"",
        "index-url = https://${USER}:${PASS}@m.example/\nprivate_key = \"~/.ssh/id_rsa\"\n",
        "credentials:\n  user: me\n",
        "GIT_SHA=3f9a1c77d0b24e58a6c13f9a1c77d0b2\nsha256: 3f9a1c77d0b24e58a6c13f9a1c77d0b2\n",
        "registry=http://localhost:${PORT}/a@b\nb=http://[::1]/a@b\ntoken = get_secret(\"db\")\n",
        "secrets:\n  - db_password\ntoken=$1\ntoken_url=https://a.example/oauth2/v2/token\n",
        "TOKEN=$(vault kv get -field=password secret/db)\nPASSWORD=${PASSWORD:?missing}\n",
        "def a(self, token: str, n=1):\n    self.token = token\n",
        "<!-- <password>proxypass</password> <password>repopwd</password>\n\
         | Give username/password OR a key.\n<privateKey>/path/to/private/key</privateKey>\n\
         <passphrase>optional; leave empty if not used.</passphrase> -->",
    ] {
        assert_eq!(shown(Check::Settings, text), None, "{text}");
    }
}

#[test]
fn in_any_config_only_a_generated_value_counts() {
    let local = "POSTGRES_PASSWORD: postgres\nURL: postgres://app:app@db/app\n";
    assert_eq!(shown(Check::Config, local), None);
    let real = "api_key: 3f9a1c77d0b24e58a6c1\nx: ghp_q7Zk2Lm9Xw4Rt8Vb1Nc6Hs3J\n";
    assert_eq!(shown(Check::Config, real).unwrap(), "api_key: \"\"\nx: \n");
}

#[test]
fn utf_16_is_read_and_shown_as_such() {
    let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let finding = Check::Settings.inspect(&wide("\u{feff}a=1\r\ntoken=abc\r\n")).unwrap();
    assert_eq!(finding.shown.unwrap(), wide("\u{feff}a=1\r\ntoken=\r\n"));
}

#[test]
fn a_label_without_a_key_is_harmless() {
    for text in [
        "if line == \"-----BEGIN RSA PRIVATE KEY-----\" { parse(line) }",
        "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----\n",
        r#""-----BEGIN PRIVATE KEY-----\nYOUR_KEY_HERE\n-----END PRIVATE KEY-----\n""#,
    ] {
        assert_eq!(shown(Check::PrivateKey, text), None, "{text}");
    }
}

#[test]
fn only_names_are_listed() {
    let text = "\u{feff}A=1\r\nexport B_2 = \"x\r\nINSIDE=1\r\n\"\n# OLD=1\nC=-----BEGIN KEY-----\nAAAA=\n\
                -----END KEY-----\nD=\nwrapped\nc2VjcmV0cw==\nlower=1\n";
    assert_eq!(variable_names(text.as_bytes()), ["A", "B_2", "C", "D", "lower"]);
}

#[test]
fn time_grows_with_the_length_only() {
    // Quadratic work on these would take hours.
    for piece in
        ["a=", "a=\"", "token=$A ", "a:\n ", "tokens=[", "://a:b@", "-----BEGIN ", "a='\" "]
    {
        Check::Settings.inspect(piece.repeat(MAX_BYTES / 4 / piece.len()).as_bytes());
    }
}
