import { nkeys } from "@nats-io/transport-node";
import { Objm } from "@nats-io/obj";
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomFillSync } from "node:crypto";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { runLathe, tempFolder, tempHome, withEnv } from "../base/testing.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { fileHash } from "../model/file_hash.ts";
import { connect } from "./task_set.ts";
import { FileStore } from "./file_store.ts";
import { TaskStream } from "./queue.ts";
import { LocalServer, Spawned } from "./testing.ts";

async function use(access) {
  await using connection = await connect(access);
  assert.deepEqual(await (await TaskStream.open(connection, "jobs")).list(), []);
}

async function configured(folder, config) {
  await Deno.writeTextFile(join(folder, "nats.conf"), config);
  return await LocalServer.start(folder, "--config", join(folder, "nats.conf"));
}

Deno.test("wrong credentials and a missing server each get one line, with no secret", async () => {
  await using home = await tempHome();
  await using server = await LocalServer.start(home.path, "--user", "ada", "--pass", "right");
  const url = server.url.replace("//", "//ada:wr0ng@");
  const refused = await runLathe(["worker", "--fleet", url], { env: { LATHE_DEBUG: "1" } });
  assert.equal(refused.code, 2);
  assert.match(refused.stderr, /at 127.0.0.1:\d+ refuses these credentials/);
  assert.ok(!refused.stderr.includes("wr0ng"));
  // One refusal in thirty ends with a reset that reaches nobody.
  for (let i = 0; i < 200; i++) {
    await assert.rejects(use({ url: server.url }), /refuses these credentials/);
  }
  {
    using _ = withEnv({ NATS_USER: "ada", NATS_PASSWORD: "right" });
    await use({ url: server.url });
  }
  await server[Symbol.asyncDispose]();
  const missing = await runLathe(["sweep", "--synthetic", "--fleet", url]);
  assert.equal(missing.code, 1);
  assert.match(missing.stderr, /^error: The NATS server at [\d.:]+ cannot be reached[^\n]*\n$/);
});

Deno.test("a token gets in, and a server without JetStream or TLS is named as such", async () => {
  await using server = await LocalServer.start(undefined, "--auth", "t0ken");
  const url = server.url.replace("//", "//t0ken@");
  await assert.rejects(use({ url }), /has JetStream off/);
  await assert.rejects(use({ url: url.replace("nats:", "tls:") }), /cannot be reached over TLS/);
});

Deno.test("an NKey gets in, and a user without the permissions is told so", async () => {
  await using folder = await tempFolder();
  const [user, guest] = [nkeys.createUser(), nkeys.createUser()];
  await using server = await configured(
    folder.path,
    `authorization { users = [ { nkey: ${user.getPublicKey()} },
      { nkey: ${guest.getPublicKey()}, permissions: { publish: "chat.>" } } ] }`,
  );
  const creds = join(folder.path, "user.nk");
  const seed = (pair) => new TextDecoder().decode(pair.getSeed());
  await Deno.writeTextFile(creds, `\uFEFF${seed(user)}\r\n`);
  await use({ url: server.url, creds });
  await Deno.writeTextFile(creds, seed(guest));
  await assert.rejects(use({ url: server.url, creds }), /does not let this user run a fleet/);
  await Deno.writeTextFile(creds, seed(user).slice(0, -3));
  await assert.rejects(use({ url: server.url, creds }), /user.nk is neither/);
});

Deno.test("a .creds file gets in to a server that an operator runs", async () => {
  await using folder = await tempFolder();
  const [operator, system, account] = [
    nkeys.createOperator(),
    nkeys.createAccount(),
    nkeys.createAccount(),
  ];
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const jwt = (issuer, subject, type, limits = {}) => {
    const nats = { type, version: 2, subs: -1, data: -1, payload: -1, limits };
    const claims = { iss: issuer.getPublicKey(), sub: subject.getPublicKey(), iat: 1, nats };
    const text = `${encode({ typ: "JWT", alg: "ed25519-nkey" })}.${encode(claims)}`;
    return `${text}.${Buffer.from(issuer.sign(Buffer.from(text))).toString("base64url")}`;
  };
  const open = { subs: -1, data: -1, payload: -1, conn: -1 };
  const stored = { ...open, disk_storage: -1, streams: -1, consumer: -1 };
  await using server = await configured(
    folder.path,
    `operator: ${jwt(operator, operator, "operator")}
    system_account: ${system.getPublicKey()}
    resolver: MEMORY
    resolver_preload: {
      ${system.getPublicKey()}: ${jwt(operator, system, "account", open)}
      ${account.getPublicKey()}: ${jwt(operator, account, "account", stored)}
    }`,
  );
  const [user, creds] = [nkeys.createUser(), join(folder.path, "user.creds")];
  const block = (name, text) => `-----BEGIN ${name}-----\r\n${text}\r\n------END ${name}------`;
  const write = (issuer) =>
    Deno.writeTextFile(
      creds,
      block("NATS USER JWT", jwt(issuer, user, "user")) + "\r\n\r\n" +
        block("USER NKEY SEED", new TextDecoder().decode(user.getSeed())),
    );
  await write(account);
  await use({ url: server.url, creds });
  await write(nkeys.createAccount());
  await assert.rejects(use({ url: server.url, creds }), /refuses these credentials/);
});

Deno.test("TLS checks the server's certificate and name, and presents the client's", async () => {
  await using folder = await tempFolder();
  const pem = (name) => join(folder.path, `${name}.pem`);
  const issue = async (name, ...extensions) => {
    const signed = extensions.length ? ["-CA", pem("ca"), "-CAkey", pem("ca-key")] : [];
    await using openssl = new Spawned([
      ..."openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split(" "),
      ...["-subj", `/CN=${name}`, "-keyout", pem(`${name}-key`), "-out", pem(name), ...signed],
      ...extensions.flatMap((extension) => ["-addext", extension]),
    ]);
    assert.equal(await openssl.code, 0, openssl.stderr);
  };
  const leaf = "basicConstraints=CA:FALSE";
  await issue("ca");
  await issue("stranger");
  await issue("server", leaf, "subjectAltName=IP:127.0.0.1");
  await issue("misnamed", leaf, "subjectAltName=DNS:localhost");
  await issue("client", leaf, "extendedKeyUsage=clientAuth");
  const serve = (name) =>
    LocalServer.start(
      folder.path,
      ...["--tlsverify", "--tlscacert", pem("ca")],
      ...["--tlscert", pem(name), "--tlskey", pem(`${name}-key`)],
    );
  const files = { ca: pem("ca"), cert: pem("client"), key: pem("client-key") };
  const refusal = { name: "InputError", message: /over TLS/ };
  {
    await using server = await serve("server");
    const url = server.url.replace("nats:", "tls:");
    await use({ url, ...files });
    await assert.rejects(use({ url, ...files, ca: pem("stranger") }), refusal);
    // The refusal races with our first write, and either may win.
    const unsigned = { ca: files.ca, cert: pem("stranger"), key: pem("stranger-key") };
    for (let i = 0; i < 20; i++) {
      await assert.rejects(use({ url, ca: files.ca }), refusal);
      await assert.rejects(use({ url, ...unsigned }), refusal);
    }
    await assert.rejects(use({ url: server.url }), refusal);
  }
  await using server = await serve("misnamed");
  await assert.rejects(use({ url: server.url, ...files }), refusal);
});

Deno.test("files arrive whole through a restart of the server, and damage is refused", async () => {
  await using home = await tempHome();
  await using server = await LocalServer.start(home.path);
  await using connection = await connect({ url: server.url });
  const files = new FileStore(connection);
  const through = async (work) => {
    const [done] = await Promise.all([
      work,
      server[Symbol.asyncDispose]().then(() => server.resume()),
    ]);
    return done;
  };
  const [path, bytes] = [join(home.path, "big é.txt"), randomFillSync(new Uint8Array(9e6))];
  await Deno.writeFile(path, bytes);
  const name = await through(files.sendFile(path));
  const received = await through(files.receive(name));
  assert.equal(basename(received), "big é.txt");
  assert.equal(Buffer.compare(await Deno.readFile(received), bytes), 0);

  const split = new URL("../runtimes/gguf/testdata/tiny-Q4_0-00002-of-00002.gguf", import.meta.url);
  const model = await files.receive(await files.sendModel(fileURLToPath(split)));
  assert.equal(openGguf(model).bytes, openGguf(fileURLToPath(split)).bytes);
  assert.equal(await files.sendModel("https://huggingface.co/a/b/tree/main"), "a/b");
  assert.equal(await files.sendModel("hf.co/a/b:Q4_0"), "a/b:Q4_0");

  const store = await new Objm(connection.js).open("lathe");
  await store.putBlob({ name: name.slice("sha256:".length) }, Uint8Array.of(1));
  await assert.rejects(files.receive(name), /is damaged/);
  await assert.rejects(files.receive(`sha256:${"0".repeat(64)}`), /is missing/);
  const list = join(home.path, "list.json");
  const escaping = {
    format: 1,
    name: "x",
    folder: false,
    files: [{ name: "../x", bytes: 0, pieces: [] }],
  };
  await Deno.writeTextFile(list, JSON.stringify(escaping));
  await files.sendFile(list);
  await assert.rejects(files.receive(`sha256:${await fileHash(list)}`), /not a plain file name/);
});
