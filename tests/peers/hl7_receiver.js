// Medplum's MLLP server. It acknowledges each message, and prints what its own parser finds there as a line of JSON.
// usage: node hl7_receiver.js PORT ENCODING
import { Hl7Server } from "@medplum/hl7";

const [port, encoding] = process.argv.slice(2);

const server = new Hl7Server((connection) => {
  connection.addEventListener("message", ({ message }) => {
    const field = (segment, number) => message.getSegment(segment)?.getField(number);
    const found = {
      type: field("MSH", 9).getComponent(1),
      version: field("MSH", 12).toString(),
      patient: field("PID", 3).getComponent(1),
      name: [1, 2].map((part) => field("PID", 5).getComponent(part)),
      accession: field("OBR", 18).toString(),
      priority: field("OBR", 27)?.getComponent(6) ?? "",
      flags: message.getAllSegments("OBX").map((segment) => segment.getField(8)?.toString() ?? ""),
    };
    console.log(JSON.stringify(found));
    connection.send(message.buildAck());
  });
});
server.start(Number(port), encoding);
