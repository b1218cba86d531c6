// The explorer shows one test problem under one edit. Text from the run enters the page through textContent alone.
// A token is a pair of its text and its role: "prompt", "a", "b" or "answer".
async function explore(data) {
  const CLEAN = "plain"; // The tables store the clean run under this name.
  const FILTERS = {
    all: () => true,
    wrong: (problem) => !problem.clean.right,
    fixed: (problem, edit) => !problem.clean.right && edit.right,
    broken: (problem, edit) => problem.clean.right && !edit.right,
  };
  const byId = (name) => document.getElementById(`explorer-${name}`);
  const element = (tag, text, className = "") => Object.assign(document.createElement(tag), {textContent: text, className});
  const tokenElement = (tag, [text, role]) => element(tag, text.replaceAll("\n", "↵"), role);
  const isAnswerToken = ([, role]) => role === "answer";
  const chosenProblem = () => data.problems[byId("problem").value];
  const chosenMethod = () => byId("method").value;
  const drawChart = (name, spec) => spec ? vegaEmbed(byId(name), spec, EMBEDDING) : byId(name).replaceChildren();

  function readingsChart(problem) {
    if (!problem.readings.length) return null;
    return {
      title: {text: "What the magnitude probes read"}, width: 320, height: 170,
      data: {values: problem.readings}, mark: {type: "line", point: {size: 12}},
      encoding: {
        x: {field: "layer", type: "quantitative", axis: {tickMinStep: 1, format: "d"}},
        y: {
          field: "ratio", type: "quantitative", title: "read ÷ true",
          scale: {type: "log", domain: [0.25, 4], clamp: true}, axis: {values: [0.25, 0.5, 1, 2, 4], format: "~g"},
        },
        color: {field: "target", title: null, scale: {range: ["#0072B2", "#D55E00", "#009E73"]}},
      },
    };
  }

  function logitsChart(problem, method) {
    if (!problem.digits.length) return null;
    const values = [];
    for (const [run, steps] of [["clean", problem.logits[CLEAN]], [method, problem.logits[method]]]) {
      for (const [order, logits] of steps.entries()) {
        const step = `step ${order}: ${problem.digits[order] ?? data.otherwise} is right`;
        values.push(...logits.map((logit, digit) => ({run, digit, logit, step, order})));
      }
    }
    const colours = {domain: ["clean", method], range: ["#666666", "#D55E00"]};
    return {
      title: {text: "Digit logits at each step, teacher-forced"},
      data: {values},
      facet: {field: "step", title: null, sort: {field: "order"}},
      columns: Math.max(1, Math.min(3, Math.floor(byId("shown").clientWidth / 215))),
      spec: {
        width: 170, height: 80, mark: {type: "line", point: {size: 18}, strokeWidth: 1},
        encoding: {
          x: {field: "digit", type: "ordinal", axis: {labelAngle: 0}},
          y: {field: "logit", type: "quantitative", scale: {zero: false}},
          color: {field: "run", title: null, scale: colours, legend: {orient: "bottom"}},
        },
      },
    };
  }

  function tableRow(...cells) {
    const row = document.createElement("tr");
    row.append(...cells);
    return row;
  }

  // A weight is in percent. A positive one is shaded blue, and a negative one orange.
  function weightCell(weight) {
    const cell = element("td", weight ?? "");
    const colour = weight < 0 ? "213 94 0" : "0 114 178";
    const opacity = Math.min(Math.abs(weight ?? 0), 100) * 0.7;
    cell.style.background = `rgb(${colour} / ${opacity}%)`;
    return cell;
  }

  // Each head whose attention the edit changes gets two rows of weights, under the tokens that the step can see.
  function showAttention() {
    const problem = chosenProblem();
    const method = chosenMethod();
    const step = Number(byId("step").value);
    const heads = Object.entries(data.heads[method] ?? {});
    byId("heads").hidden = !heads.length;

    const runs = [[CLEAN, "clean"], [method, "repaired"]];
    const rows = heads.flatMap(([site, name]) => runs.map(([run, label]) => (
      {title: `${name}, ${label}`, weights: problem.looks[run]?.[site]?.[step] ?? {}}
    )));
    const visibleTokens = problem.tokens.slice(0, problem.tokens.findIndex(isAnswerToken) + step);
    const firstOperand = visibleTokens.findIndex(([, role]) => role !== "prompt");
    const isAttendedTo = (index) => rows.some(({weights}) => index in weights);
    const shown = [...visibleTokens.keys()].filter((index) => index >= firstOperand || isAttendedTo(index));
    byId("looks").replaceChildren(
      tableRow(element("th", ""), ...shown.map((index) => tokenElement("th", visibleTokens[index]))),
      ...rows.map(({title, weights}) => tableRow(element("th", title), ...shown.map((index) => weightCell(weights[index])))),
    );
  }

  async function showProblem() {
    const problem = chosenProblem();
    const method = chosenMethod();
    byId("shown").hidden = !problem;
    byId("none").hidden = Boolean(problem);
    if (!problem) return;
    byId("tokens").replaceChildren(...problem.tokens.map((token) => tokenElement("span", token)));

    const answerTokens = problem.tokens.filter(isAnswerToken);
    const chosenStep = Math.min(byId("step").value, answerTokens.length - 1);
    byId("step").replaceChildren(...answerTokens.map(([text], step) => (
      new Option(`${step}: writes ${JSON.stringify(text)}`, step, false, step === chosenStep)
    )));
    showAttention();

    const edit = problem.edits[method];
    const outcome = (answer) => answer.right ? "right" : "wrong";
    byId("answers").textContent = `Clean: ${problem.clean.text} (${outcome(problem.clean)}). ` +
      `Edited: ${JSON.stringify(edit.text)} (${outcome(edit)}).`;
    await Promise.all([drawChart("readings", readingsChart(problem)), drawChart("logits", logitsChart(problem, method))]);
  }

  // The menu lists the problems that pass the filter, and keeps the chosen one if that is among them.
  function listProblems() {
    const passes = FILTERS[byId("filter").value];
    const chosenIndex = byId("problem").value;
    const options = [...data.problems.entries()]
      .filter(([, problem]) => passes(problem, problem.edits[chosenMethod()]))
      .map(([index, problem]) => new Option(problem.title, index, false, `${index}` === chosenIndex));
    byId("problem").replaceChildren(...options);
    return showProblem();
  }

  byId("method").append(...Object.entries(data.methods).map(([name, label]) => new Option(label, name, false, name in data.heads)));
  byId("method").onchange = listProblems;
  byId("filter").onchange = listProblems;
  byId("problem").onchange = showProblem;
  byId("step").onchange = showAttention;
  await listProblems();
}
