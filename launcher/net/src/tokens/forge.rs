//! What a token with `push` and no `methods` may change through a forge's API.
//!
//! Forges have too many ways to move a branch to list them, so this lists what moves none.

use serde::Deserialize;

const DISCUSSIONS: [&str; 3] = ["issues", "merge_requests", "pulls"];
const PARTS: &str =
    "assignees comments discussions labels notes reactions replies requested_reviewers reviews";
const MUTATIONS: &str = "addAssigneesToAssignable addComment addLabelsToLabelable addPullRequestReview \
    addPullRequestReviewThread addPullRequestReviewThreadReply addReaction closeIssue closePullRequest \
    convertPullRequestToDraft createIssue createPullRequest markPullRequestReadyForReview \
    removeAssigneesFromAssignable removeLabelsFromLabelable reopenIssue reopenPullRequest \
    replaceActorsForAssignable requestReviews requestReviewsByLogin resolveReviewThread updateIssue \
    updateIssueComment updatePullRequest";
const LFS: [&str; 2] = [".git/info/lfs/objects/batch", ".git/info/lfs/locks/verify"];

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

pub fn is_graphql(path: &str) -> bool {
    matches!(path, "/graphql" | "/api/graphql")
}

/// `path` is as it was sent. A ref that it names is for the caller to judge.
pub fn is_harmless_path(path: &str, is_deletion: bool) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    if decoded.contains([';', '\\', '%', '?', '#'])
        || decoded.split('/').skip(1).any(|it| matches!(it, "" | "." | ".."))
    {
        return false;
    }
    let parts: Vec<_> = path.split('/').skip(1).collect();
    let within = match &parts[..] {
        ["api", _, "repos", _, _, rest @ ..]
        | ["repos", _, _, rest @ ..]
        | ["api", _, "projects", _, rest @ ..] => rest,
        ["api" | "repos" | "repositories", ..] => return false,
        _ => return !is_deletion && decoded == path && LFS.iter().any(|end| path.ends_with(end)),
    };
    match within {
        ["git", "refs", "heads" | "tags", _, ..] => true,
        ["branches", _] | ["repository", "branches", _] if is_deletion => true,
        [kind, rest @ ..] if DISCUSSIONS.contains(kind) && !is_deletion => {
            rest.iter().all(|it| it.bytes().all(|it| it.is_ascii_digit()) || is_among(PARTS, it))
        }
        _ => false,
    }
}

/// Every mutation takes an argument, so its name stands before a bracket.
pub fn is_harmless_graphql(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Request {
        query: String,
    }
    let request = serde_json::from_slice(body).ok().filter(|_| body.starts_with(b"{"));
    let Some(Request { query }) = request else { return false };
    let is_outside_name = |it: char| !it.is_ascii_alphanumeric() && it != '_';
    let is_listed = |(at, _): (usize, &str)| {
        let before = query[..at].trim_end();
        !before.contains('{')
            || before.rsplit(is_outside_name).next().is_some_and(|it| is_among(MUTATIONS, it))
    };
    !query.contains("mutation") || !query.contains('#') && query.match_indices('(').all(is_listed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn discussions_pass_and_what_moves_a_branch_does_not() {
        for (path, passes) in [
            ("/repos/o/r/pulls", true),
            ("/api/v3/repos/o/r/issues/1/comments", true),
            ("/api/v4/projects/o%2Fr/merge_requests", true),
            ("/o/r.git/info/lfs/objects/batch", true),
            ("/repos/o/r/pulls/1/merge", false),
            ("/repos/o/r/git/refs", false),
            ("/repos/o/r/contents/refs/heads/agent/x", false),
            ("/repos/o/r/contents/x.git/info/lfs/objects/batch", false),
            ("/repos/o/r/git/refs/heads/../../../merges", false),
        ] {
            assert_eq!(is_harmless_path(path, false), passes, "{path}");
        }
        for (query, passes) in [
            ("query Q($o: String!) { repository(owner: $o) { id } }", true),
            ("mutation M($i: I!) { createPullRequest(input: $i) { pullRequest { url } } }", true),
            ("mutation M($i: I!) { createIssue: mergePullRequest(input: $i) { x } }", false),
            ("mutation { mergePullRequest #createIssue\n(input: {}) { x } }", false),
        ] {
            let body = serde_json::json!({ "query": query }).to_string();
            assert_eq!(is_harmless_graphql(body.as_bytes()), passes, "{query}");
        }
    }
}
