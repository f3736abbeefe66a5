// Every page works without this file. It adds local times, live progress and the graph's highlights.

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

function showLocalTimes() {
  for (const element of document.querySelectorAll("time, [data-time]")) {
    element.textContent = clock.format(new Date(element.dateTime ?? element.dataset.time));
  }
}

async function followProgress() {
  for (let content; (content = document.querySelector("#content[data-live]")); ) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * content.dataset.live));
    // Firestore bills each read, so a tab that nobody sees asks for nothing.
    const reply = document.hidden ? null : await fetch(location.href).catch(() => null);
    if (reply) {
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      content.replaceWith(page.querySelector("#content"));
      showLocalTimes();
    }
  }
}

function light(graph, chosen) {
  const edges = [...graph.querySelectorAll(".edge")];
  const lit = new Set([chosen]);
  for (const [near, far] of [["from", "to"], ["to", "from"]]) {
    const reached = new Set([chosen?.dataset.node]);
    for (const name of reached) {
      for (const edge of edges.filter((edge) => edge.dataset[near] === name)) {
        lit.add(edge).add(edge.dataset[far]);
        reached.add(edge.dataset[far]);
      }
    }
  }
  graph.classList.toggle("focused", Boolean(chosen));
  for (const part of graph.querySelectorAll(".node, .edge")) {
    part.classList.toggle("lit", lit.has(part) || lit.has(part.dataset.node));
    part.classList.toggle("chosen", part === chosen);
  }
}

for (const graph of document.querySelectorAll(".graph")) {
  const choose = (event) => light(graph, event.target.closest(".node:not(.chosen)"));
  graph.addEventListener("click", choose);
  graph.addEventListener("keydown", (event) => event.key === "Enter" && choose(event));
}
showLocalTimes();
followProgress();
