// The simulator of outside_client.py, in JavaScript. It needs no package.
//
//   node outside_client.mjs ws://127.0.0.1:8765/ [EPISODES]
//
// It needs Node 20.10 or later. Before Node 22, add --experimental-websocket after `node`.

const [url, episodes = Infinity] = process.argv.slice(2);
const token = process.env.APEX_TOKEN;
const PATIENCE = 120_000; // Milliseconds to go on trying to connect.

let played = 0;
let lastHeard = Date.now();

function connect() {
  const socket = new WebSocket(url, token ? { headers: { Authorization: `Bearer ${token}` } } : undefined);
  const send = (message) => socket.send(JSON.stringify(message));
  let level, steps, total, isLost;

  function startEpisode() {
    [level, steps, total] = [Math.random(), 0, 0];
    send({ obs: [level] });
  }

  socket.onopen = startEpisode;
  socket.onmessage = ({ data }) => {
    const reply = JSON.parse(data);
    lastHeard = Date.now();
    if ("error" in reply) throw new Error(reply.error);
    if ("action" in reply) {
      // Keep a leaking tank half full. Action 1 opens the tap.
      level = Math.min(Math.max(level + (reply.action === 1 ? 0.05 : -0.05), 0), 1);
      const reward = -Math.abs(level - 0.5);
      total += reward;
      send({ obs: [level], reward, truncated: ++steps === 30 });
      return;
    }
    console.log(`return ${total.toFixed(2)}`);
    if (++played < episodes) startEpisode();
    else socket.close();
  };
  socket.onerror = socket.onclose = () => {
    // The run may be starting, resuming, or replacing a worker.
    if (isLost || played >= episodes) return;
    isLost = true;
    if (Date.now() - lastHeard > PATIENCE) throw new Error(`no answer from ${url}: the run has ended, or APEX_TOKEN is wrong`);
    setTimeout(connect, 500);
  };
}

connect();
