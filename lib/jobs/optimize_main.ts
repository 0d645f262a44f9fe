// A program: runs `optimize` for a server that is to start under a budget.
import { answerRequests } from "../base/channel.ts";
import { showProgress } from "../base/progress.ts";
import { optimizeAndReport } from "../report/reported_choice.ts";

showProgress(true);
await answerRequests(optimizeAndReport);
