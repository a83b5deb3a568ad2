//! Chooses between the user's token and the DaemonSet's.
//!
//! A token and a URL always come from one place. So a cluster cannot redirect the user's token, and a stray variable
//! cannot redirect the cluster's.

use super::Error;
use crate::{
    commands::{
        installation::{Installation, Variables},
        note,
    },
    linode::{Connection, Token},
    settings::{Environment, Mistakes},
};

/// Variables of the pod that go with its token. Those that name files do not: the files are not on this machine.
const CONNECTION_VARIABLES: [&str; 3] = ["LINODE_URL", "LINODE_API_VERSION", "LINODE_REQUEST_TIMEOUT_SECONDS"];

/// Whose token a command uses. The text is the setting that gave the user's.
#[derive(Clone, Copy)]
pub enum TokenOwner {
    DaemonSet,
    /// No DaemonSet was looked for, or none was found.
    User(&'static str),
    UserInsteadOfDaemonSet(&'static str),
}

pub async fn choose(
    own: &Environment,
    pod: &Installation,
    variables: &mut Variables,
) -> Result<(Connection, TokenOwner), Error> {
    if !own.names_our_token() {
        // People export LINODE_TOKEN for Terraform and other tools, so it is only the last resort.
        let has_fallback = own.get("LINODE_TOKEN").is_some();
        match with_pods_token(own, pod, variables).await {
            Ok(connection) => {
                if has_fallback {
                    note("your LINODE_TOKEN is not used; to use a token of your own, set LINODE_API_TOKEN");
                }
                return Ok((connection, TokenOwner::DaemonSet));
            }
            Err(Error::NoToken(name, why)) if has_fallback => {
                note(format_args!("the token of DaemonSet {name} is out of reach: {why}"));
            }
            Err(Error::OtherApi { .. }) if has_fallback => {}
            Err(error) => return Err(error),
        }
    }
    let connection = with_users_token(own, pod, variables)?;
    let owner = TokenOwner::UserInsteadOfDaemonSet(connection.token.source);
    Ok((connection, owner))
}

fn with_users_token(own: &Environment, pod: &Installation, variables: &Variables) -> Result<Connection, Error> {
    let mut mistakes = Mistakes::default();
    let connection = own.connection(None, &mut mistakes);
    let connection = mistakes.or(connection)?;
    let name = &pod.name;
    note(format_args!("the token is yours, from {}, in place of that of DaemonSet {name}", connection.token.source));
    let our_api = own.api_origin()?;
    if let Ok(their_api) = variables.environment().api_origin()
        && their_api != our_api
    {
        note(format_args!("your token goes to {our_api}, though DaemonSet {name} uses {their_api}"));
    }
    Ok(connection)
}

async fn with_pods_token(
    own: &Environment,
    pod: &Installation,
    variables: &mut Variables,
) -> Result<Connection, Error> {
    let name = &pod.name;
    let theirs = variables.environment();
    let our_api = own.api_origin()?;
    let token = variables.token(pod).await.map_err(|why| Error::NoToken(name.clone(), why))?;
    let their_api = theirs.api_origin().map_err(|mistakes| Error::PodSettings(name.clone(), mistakes))?;
    if own.get("LINODE_URL").is_some() && our_api != their_api {
        return Err(Error::OtherApi { name: name.clone(), ours: our_api, theirs: their_api });
    }
    note(format_args!("the token is that of DaemonSet {name}, and goes to {their_api}"));
    if theirs.get("LINODE_CA").is_some() && own.get("LINODE_CA").is_none() {
        note("its LINODE_CA is a file in the pod; if the certificate is refused, set LINODE_CA to a copy");
    }
    let from_pod = CONNECTION_VARIABLES.into_iter().filter_map(|name| Some((name, theirs.get(name)?)));
    let from_here = ["LINODE_CA", "SSL_CERT_DIR"].into_iter().filter_map(|name| Some((name, own.get(name)?)));
    let token = Token::fixed(&token, "the DaemonSet's token")?;
    let mut mistakes = Mistakes::default();
    let connection = from_pod.chain(from_here).collect::<Environment>().connection(Some(token), &mut mistakes);
    Ok(mistakes.or(connection)?)
}
