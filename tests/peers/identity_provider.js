// The certified OpenID provider `oidc-provider`, with its own sign-in pages, which take any password.
// As the standard asks, it gives the claims of a scope through UserInfo and leaves them out of the ID token.
// usage: node identity_provider.js PORT SECRET REDIRECT_URL ACCOUNTS_AS_JSON
import Provider from "oidc-provider";

const [port, secret, redirect, accounts] = process.argv.slice(2);

new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "cxr", client_secret: secret, redirect_uris: [redirect] }],
  claims: { profile: ["preferred_username", "groups"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...JSON.parse(accounts)[sub] }) }),
}).listen(Number(port), "127.0.0.1");
