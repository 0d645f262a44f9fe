/** Model-written. Only this benchmark reads them: no search, draft or constant was fitted on them. */
export const HELD_OUT_CHATS = [
  "Why do onions make people cry, and how can I stop it?",
  "Write a Go function that counts how often each word occurs in a string.",
  "My neighbour's tree drops branches on my garage. Write a friendly note about it.",
  "Tell a bedtime story about a tortoise who wants to learn to skate.",
  "A tank holds 600 litres and drains 45 litres a minute. When is it a quarter full? Explain.",
  "What led to the fall of the Aztec Empire?",
  "I have four days in Kyoto in November and a small budget. What should I do?",
  "What is the difference between a mutex and a semaphore?",
  "I keep putting off my thesis. How do I get started again?",
  "Write a toast for my sister's fortieth birthday. She is a vet and loves sailing.",
  "Is it wiser to pay off a student loan early or to invest the money?",
  "How do I bake a focaccia at home?",
  "How do bats find their way in the dark?",
  "Write a regular expression that matches a time like 09:45, and explain each part.",
  "Describe a small harbour town at dawn, as a novel might.",
  "Give me three arguments for school uniforms and three against.",
];
