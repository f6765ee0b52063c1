// One ioredis connection for many tenants. Copy this file.
//
//   const tenants = new Tenants({ host, username, password });
//   await tenants.client("acme").incr("visits");
//
// The hook sits where commands become bytes, so pipelines, transactions, scripts and subscriptions all pass
// it. As always with ioredis, subscribe, watch and block on a connection of your own: `client.duplicate()`.
import { Command, Redis } from "ioredis";

// The server takes no wrapper before the login.
const LOGIN = /^(auth|hello)$/i;
// These leave a mark on the connection, which the next tenant would find.
const LASTING = /^([ps]?subscribe|watch|select|client|monitor|reset|quit|auth|hello)$/i;
// What ioredis and this hook send by themselves. None of it names a key.
const UPKEEP = /^(auth|hello|select|client|info|ping)$/i;

const wrapped = new WeakSet();

// Changes the bytes alone. ioredis goes by a command's name to convert its reply and to track subscriptions.
function wrap(command, wrapper) {
  // After a reconnect, ioredis sends the same object again.
  if (wrapped.has(command) || LOGIN.test(command.name)) return command;
  wrapped.add(command);
  const words = wrapper.map((word) => `$${Buffer.byteLength(word)}\r\n${word}\r\n`).join("");
  const head = `*${wrapper.length + 1 + command.args.length}\r\n${words}`;
  const toWritable = command.toWritable.bind(command);
  command.toWritable = (socket) => {
    const plain = toWritable(socket);
    const rest = plain.slice(plain.indexOf("\n") + 1);
    return typeof rest === "string" ? head + rest : Buffer.concat([Buffer.from(head), rest]);
  };
  return command;
}

// A connection that belongs to one tenant, also when it reconnects and subscribes again.
function dedicate(shared, wrapper, options) {
  const own = shared.duplicate(options);
  own.sendCommand = (command, stream) =>
    Redis.prototype.sendCommand.call(own, wrap(command, wrapper), stream);
  own.duplicate = (more) => dedicate(shared, wrapper, { ...options, ...more });
  return own;
}

function refuse(shared, command, stream, reason) {
  command.reject(new Error(`${command.name} ${reason}`));
  // A pipeline goes out only once it has as many commands as it has counted.
  if (stream) shared.sendCommand(new Command("ping"), stream).catch(() => {});
  return command.promise;
}

function sendShared(shared, wrapper, command, stream) {
  const opensTransaction = /^multi$/i.test(command.name) && !stream;
  if (LASTING.test(command.name) || opensTransaction) {
    return refuse(shared, command, stream, "needs a connection of its own; send it on client.duplicate()");
  }
  return shared.sendCommand(wrap(command, wrapper), stream);
}

export class Tenants {
  #shared;

  constructor(options) {
    // An automatic pipeline would send the commands of many requests as those of the first.
    this.#shared = new Redis({ ...options, enableAutoPipelining: false });
    const send = this.#shared.sendCommand.bind(this.#shared);
    this.#shared.sendCommand = (command, stream) => {
      if (wrapped.has(command) || UPKEEP.test(command.name)) return send(command, stream);
      return refuse(this.#shared, command, stream, "has no tenant; send it on tenants.client(tenant)");
    };
  }

  // An ordinary client, for one request. With `run`, its commands go into that load-test run.
  client(tenant, run) {
    if (!tenant || typeof tenant !== "string") throw new Error("this request has no tenant");
    const wrapper = [...(run == null ? [] : ["NS.SHADOW", "RUN", String(run)]), "NS.AS", tenant];
    const hooks = new Map([
      ["sendCommand", (command, stream) => sendShared(this.#shared, wrapper, command, stream)],
      ["duplicate", (options) => dedicate(this.#shared, wrapper, options)],
    ]);
    return new Proxy(this.#shared, { get: (shared, name) => hooks.get(name) ?? shared[name] });
  }

  disconnect() {
    this.#shared.disconnect();
  }
}
