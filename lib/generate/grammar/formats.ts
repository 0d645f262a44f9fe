/** The values of the `format` keyword, as regular expressions. */

const YEAR = "[12][0-9]{3}";
const DATE = `(${YEAR}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|` +
  "(0[13578]|1[02])-31)|(19|20)(0[48]|[2468][048]|[13579][26])-02-29|2000-02-29)";
const HOURS = "([01][0-9]|2[0-3]):[0-5][0-9]";
const TIME = `${HOURS}:[0-5][0-9](\\.[0-9]{1,6})?(Z|[+-]${HOURS})`;
const HOST = "[a-z0-9]+(-[a-z0-9]+)*(\\.[a-z0-9]+(-[a-z0-9]+)*)*\\.[a-z]{2,}";
const URI = `https?://${HOST}(/[\\w.~-]*)*(\\?[\\w.~=&-]*)?`;
const OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const EMAIL = `[\\w+-]+(\\.[\\w+-]+)*@${HOST}`;
const HOSTNAME = "[a-z0-9]{1,20}(\\.[a-z0-9]{1,20}){0,2}\\.[a-z]{2,10}";
const IPV4 = `${OCTET}(\\.${OCTET}){3}`;
const IPV6 = "[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}";
const REFERENCE = `${URI}|(/?[\\w.~-]+)*/?(#[\\w./-]*)?`;
const POINTER = "(/([^~/]|~[01])*)*";
const BASE64 = "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?";
const NETWORK4 = `${OCTET}(\\.0\\.0\\.0/8|\\.${OCTET}(\\.0\\.0/16|\\.${OCTET}\\.0/24))|${IPV4}/32`;
const NETWORK6 = "([0-9a-f]{1,4}:){1,4}:/64";
const uuid = (version: string) =>
  `[0-9a-f]{8}-[0-9a-f]{4}-${version}[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}`;

/** For each format, the ordinary part of what it allows. Any other format is a mere note. */
export const FORMATS = new Map(Object.entries({
  date: DATE,
  time: TIME,
  "date-time": `${DATE}T${TIME}`,
  duration: "P([0-9]{1,4}D|([0-9]{1,4}D)?T([0-9]{1,4}[HMS]|[0-9]{1,4}H[0-9]{1,2}M))",
  email: EMAIL,
  hostname: HOSTNAME,
  uri: URI,
  "uri-reference": REFERENCE,
  uuid: uuid("[1-8]"),
  ipv4: IPV4,
  ipv6: IPV6,
  path: "[^\\0]*",
  "idn-email": EMAIL,
  "idn-hostname": HOSTNAME,
  url: URI,
  iri: URI,
  "iri-reference": REFERENCE,
  "uri-template": `(${URI}|/[\\w.~/-]*)(\\{\\w+\\}[\\w.~/-]*)*`,
  "json-pointer": POINTER,
  "relative-json-pointer": `(0|[1-9][0-9]*)(#|${POINTER})`,
  regex: "\\^?(([\\w .-]|\\\\[dsw.]|\\[(a-z|A-Z|0-9|_)+\\])[*+?]?)*\\$?",
  byte: BASE64,
  base64: BASE64,
  "name-email": `([A-Za-z]+( [A-Za-z]+)* <${EMAIL}>|${EMAIL})`,
  fraction: "-?[0-9]+(/[1-9][0-9]*)?",
  ipv4interface: `${IPV4}/(3[0-2]|[12]?[0-9])`,
  ipv4network: NETWORK4,
  ipv6network: NETWORK6,
  ipvanynetwork: `${NETWORK4}|${NETWORK6}`,
  ipvanyaddress: `${IPV4}|${IPV6}`,
  ...Object.fromEntries([1, 3, 4, 5, 6, 7, 8].map((n) => [`uuid${n}`, uuid(`${n}`)])),
}));
