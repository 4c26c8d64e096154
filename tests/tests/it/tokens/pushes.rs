//! Which branches a token may push.

use agent_shim_tests::Machine;
use agent_shim_tests::site::{MARK, Site};
use agent_shim_tests::web::with_test_hosts;

use super::{API, assert_has, host_repository, refs, run};

/// Sends git's protocol without git, which the gate would stop first. Its argument is one command.
const RAW_PUSH: &str = r#"zero=$(printf %040d 0)
    raw() { line=$1; shift; printf '%04x%s0000' $((${#line} + 4)) "$line" |
        call --data-binary @- -H 'Content-Type: application/x-git-receive-pack-request' "$@" https://listed.test/git/app.git/git-receive-pack; }"#;

#[test]
fn only_the_named_branches_are_pushed_and_none_is_deleted_unless_granted() {
    with_test_hosts(|| {
        let (site, m) = (Site::start(), Machine::new());
        host_repository(&m, &site, "listed.test");
        let before = refs(&site);
        m.sh("git config --global credential.helper store").succeeds();
        m.policy("credentials: {API_KEY_1: {hosts: [listed.test], methods: [GET, DELETE], push: [agent/*], delete: [agent/old]}}");
        // Past a megabyte git probes first, and then sends in chunks.
        let script = format!(
            r#"{RAW_PUSH}
            head -c 1200000 /dev/urandom > large; git add large; git commit -qm Work; git tag v1
            git push origin main main:agent/with-main; git push origin v1
            git push -q origin main:agent/one main:agent/old && git fetch -q && echo pushed
            head=$(git rev-parse main)
            raw "$head $zero refs/heads/agent/one"; raw "$head $zero refs/heads/agent/old"
            raw "$zero $head refs/heads/agent/../other"; raw push-cert; raw nonsense
            raw "$zero $head refs/heads/agent/packed" -H 'Content-Encoding: gzip'
            call -X DELETE {API}/repos/app/git/refs/heads%2Fmain; call -X DELETE {API}/projects/1/repository/branches/lab
            call -X DELETE --path-as-is {API}/repos/app/git/refs//x/../heads/bent
            call -H 'Content-Type: application/x-git-receive-pack-request' -d 0000 {API}/repos/app/forks"#
        );
        run(&m, &site, &script)
            .never_shows(MARK)
            .never_shows("credential storage")
            .says("[remote rejected] main -> main (agent-shim: main is not in credentials.API_KEY_1.push: [agent/*] (")
            .says("agent/with-main (agent-shim: another branch of this push is refused)")
            .says("refs/tags/v1 is not in credentials.API_KEY_1.push")
            .prints("pushed")
            .prints("agent/one is not in credentials.API_KEY_1.delete: [agent/old]")
            .prints("main is not in credentials.API_KEY_1.delete")
            .prints("lab is not in credentials.API_KEY_1.delete")
            .prints("bent is not in credentials.API_KEY_1.delete")
            .prints("POST is not in credentials.API_KEY_1.methods")
            .prints("agent/../other is not in")
            .prints("a signed push cannot be checked")
            .prints("does not follow git's protocol")
            .prints("a compressed push cannot be checked");
        assert_eq!(refs(&site), format!("agent/one Work\n{before}"));

        m.policy("credentials: {API_KEY_1: {hosts: [listed.test], push: [agent/*]}}");
        let script = format!(
            r#"call -X PUT {API}/repos/o/r/contents/x; call -X DELETE {API}/repos/o/r; call -d x {API}/v3/repos/o/r/pulls
            ask() {{ call -H 'Content-Type: application/json' -d "{{\"query\": \"mutation {{ $1(input: 1) }}\"}}" {API}/graphql; }}
            ask mergePullRequest; ask createPullRequest"#
        );
        run(&m, &site, &script)
            .prints("/contents/x could get round credentials.API_KEY_1.push")
            .prints("/repos/o/r could get round")
            .prints("this GraphQL request could get round");
        let heard = site.heard(MARK);
        assert_eq!(
            ["/pulls", "/graphql", "/contents"].map(|it| heard.matches(it).count()),
            [1, 1, 0],
            "{heard}"
        );

        m.policy("credentials: {API_KEY_1: {hosts: [listed.test]}}");
        let script = format!(
            "{RAW_PUSH}\ngit push -q origin main; raw \"$(git rev-parse main) $zero refs/heads/agent/one\""
        );
        run(&m, &site, &script).prints("agent/one is not in credentials.API_KEY_1.delete: []");
        assert_has(&refs(&site), "agent/one Work\nmain Work\n");
    });
}
