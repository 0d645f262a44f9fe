// What a model is asked, so that its draft can learn from the answers. All of it is model-written.
import { seededRandom } from "../../base/random.ts";
import { shuffled } from "../../math/stats.ts";

const list = (text: string) => text.trim().split(/\s*[;\n]\s*/);

/** Each form takes each subject in place of its `_`. */
const KINDS = [{
  forms: list(`
    Explain _.; Can you explain _ in simple terms?; What should a beginner know about _?
    Give me a short overview of _.; What are three key facts about _?; Tell me about _.
    I have a test on _ tomorrow. What are the main points?; What do people get wrong about _?
    Describe _ to a ten-year-old.; Summarize _ in one paragraph.`),
  subjects: list(`
    plate tectonics; the French Revolution; compound interest; the immune system; black holes
    supply and demand; the Silk Road; natural selection; public-key encryption; the water cycle
    the printing press; neural networks; the Cold War; the periodic table; Stoic philosophy
    coral reefs; the stock market; jazz; ancient Egypt; the greenhouse effect; human memory
    the separation of powers; electric motors; Impressionism; probability; gene editing`),
}, {
  forms: list(`
    Why _?; I have always wondered: why _?; In a few sentences, why _?; My child asked me: why _?`),
  subjects: list(`
    do leaves change color; does ice float; do we need sleep; did the Bronze Age end; do cats purr
    is the ocean salty; do prices rise over time; do airplanes stay in the air; does iron rust
    do we have leap years; do muscles ache after exercise; is Venus so hot; do birds migrate
    do languages change; does my phone get slower; do onions make us cry; are deserts cold at night`),
}, {
  forms: list(`
    How do I _?; What is the best way to _?; Give me five tips to help me _.
    I want to _. Where should I start?; Make a step-by-step plan to _.
    What mistakes should I avoid when I try to _?; I need to _ and I feel stuck. Any advice?`),
  subjects: list(`
    save money on groceries; prepare for a job interview; learn Spanish; cook a risotto
    fix a flat tire; grow herbs indoors; run my first 10K; stop procrastinating; train a puppy
    spend a weekend in Lisbon; negotiate a salary; speak in public; start a small business
    paint a bedroom; make friends in a new city; take better photos; study for final exams
    keep my accounts secure; eat more vegetables; resolve a conflict at work; learn the guitar`),
}, {
  forms: list(`
    Write a Python function to _.; How can I _ in JavaScript?; Write a short Java method to _.
    Show me how to _ in Python, with an example.; Write C++ code to _.
    What is an efficient algorithm to _?; Write a Bash script to _.`),
  subjects: list(`
    count the words in a file; find the largest number in a list; remove duplicates from an array
    check whether a number is prime; parse a date; sort records by age; download a web page
    compute a factorial; flatten a nested list; validate an email address; read a CSV file
    search a binary tree; rename all files in a folder; convert Celsius to Fahrenheit`),
}, {
  forms: list(`
    Write an email to _.; Draft a brief, friendly message to _.; Help me write a formal letter to _.
    What should I say to _?`),
  subjects: list(`
    thank a teacher; ask for a refund; invite neighbors to a picnic; decline a job offer
    remind a client of an unpaid invoice; welcome a new colleague; apologize for a late delivery
    request a week of leave; announce a new product; complain about a noisy hotel room`),
}, {
  forms: list(`
    Write a short story about _.; Write a poem about _.; Begin a novel about _.
    Write a dialogue between two friends about _.; Brainstorm titles for a film about _.`),
  subjects: list(`
    a robot that learns to paint; the first snow; a lost key; a night train; a village by the sea
    an astronaut far from home; a dragon who fears heights; an old bookshop; a summer storm
    a detective's last case; a garden on a roof; two rival bakers`),
}, {
  forms: list(`
    What is the difference between _?; Compare _.; List the pros and cons of _.
    How do I choose between _?`),
  subjects: list(`
    stocks and bonds; SQL and NoSQL; tea and coffee; solar and wind power; a laptop and a tablet
    city life and country life; Git merge and rebase; yoga and weight training; REST and GraphQL
    online and classroom learning; a credit card and a debit card; trains and planes`),
}, {
  forms: list(`_; _ Show your work.; Solve this step by step: _; Quick question. _`),
  subjects: list(`
    What is 18% of 250?; If 4x - 7 = 21, what is x?; What is the area of a circle of radius 6?
    Six pens cost $9. How much do ten cost?; What is the average of 12, 19, 25 and 40?
    Two dice are rolled. How likely is a sum of 8?; How many minutes are there in 3.5 days?
    A jacket costs $64 after a 20% discount. What was its price?; What is the derivative of x^3 + 2x?
    Ann is twice as old as Bo, and together they are 36. How old is each?`),
}, {
  forms: list(`
    Translate into French: "_"; Rewrite this more formally: "_"; Is this positive or negative? "_"
    Reply to this customer: "_"; Give the main facts as JSON: "_"; Say this in fewer words: "_"`),
  subjects: list(`
    My order came two days late and the box was torn.; The staff were kind, but the soup was cold.
    We gotta push the launch to March because the tests keep failing.
    I was charged twice on May 3, and nobody has answered my calls.
    The battery lasts all week, and the screen is easy to read outdoors.`),
}];

/** In a seeded order. */
export function draftPrompts(): string[] {
  const prompts = KINDS.flatMap(({ forms, subjects }) =>
    forms.flatMap((form) => subjects.map((subject) => form.replace("_", () => subject)))
  );
  return shuffled(prompts, seededRandom(1));
}
