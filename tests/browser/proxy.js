// A TCP proxy on loopback, so that a test can take a shared server away from its own relay alone.

import { once } from 'node:events';
import { connect, createServer } from 'node:net';

const DEFAULT_PORTS = { 'amqp:': 5672, 'postgres:': 5432, 'postgresql:': 5432 };

export async function startProxy(t, serverUrl) {
  let target = new URL(serverUrl);
  let mode = 'open';
  let alter = (bytes) => bytes;
  const sockets = new Set();

  function forward(from, to) {
    sockets.add(from);
    from.on('data', (bytes) => to.write(alter(bytes)));
    from.on('error', () => to.destroy());
    from.on('close', () => {
      sockets.delete(from);
      to.end();
    });
    if (mode === 'silent') from.pause();
  }

  const server = createServer({ noDelay: true }, (client) => {
    if (mode === 'cut') return client.destroy();
    const upstream = connect({ host: target.hostname, port: Number(target.port || DEFAULT_PORTS[target.protocol]), noDelay: true });
    forward(client, upstream);
    forward(upstream, client);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');

  function become(wanted, change) {
    mode = wanted;
    sockets.forEach(change);
  }
  const cut = () => become('cut', (socket) => socket.destroy());
  t.after(() => {
    cut();
    server.close();
  });

  const url = new URL(serverUrl);
  url.host = `127.0.0.1:${server.address().port}`;
  return {
    url: url.href,
    cut,
    /** Connections stay open, and nothing passes. */
    silence: () => become('silent', (socket) => socket.pause()),
    restore: () => become('open', (socket) => socket.resume()),
    /** From now on, replaces a text with another of its length in whatever passes. */
    replace(text, other) {
      alter = (bytes) => Buffer.from(bytes.toString('latin1').replaceAll(text, other), 'latin1');
    },
    pointAt: (other) => (target = new URL(other)),
  };
}
