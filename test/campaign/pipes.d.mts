export function send(pipe: number, message: unknown): void;
export function receive<Message>(pipe: number): Message;
