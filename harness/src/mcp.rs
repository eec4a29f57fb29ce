//! How a hook tells mflow's MCP server which agent is calling.

/// The tools that act as the calling agent, whose before-hook says who that is.
pub const ACTING_TOOLS: [&str; 7] =
    ["apply_patch", "assign", "changes", "claim", "commit", "undo", "unlock"];

/// What the before-hook announces, and the server then presents.
pub fn words(tool: &str) -> Vec<String> {
    vec!["mcp".to_owned(), tool.to_owned()]
}
