import { randomUUID } from 'node:crypto';
import type { Bus, PublishOptions } from './bus.ts';
import { encodeEnvelope, type Body, type Identity } from './envelope.ts';
import { identityOf, Topics, type BusSettings } from './topics.ts';
import { encodeJson } from './json-envelope.ts';

export type Encoding = 'protobuf' | 'json';

export interface Outgoing {
  readonly name: string;
  readonly body: Body;
  readonly instance?: string;
  readonly correlationId?: string;
}

/** Publishes on one bus, with the component's topics, identity and encoding. */
export class Publisher {
  readonly topics: Topics;
  private readonly identity: Identity;

  constructor(
    readonly bus: Bus,
    private readonly settings: BusSettings,
    readonly encoding: Encoding = 'protobuf',
  ) {
    this.topics = new Topics(settings);
    this.identity = identityOf(settings);
  }

  /** Encodes a body in an envelope that carries our identity and tags. */
  encode({ name, body, instance, correlationId = randomUUID() }: Outgoing, encoding = this.encoding): Uint8Array {
    return (encoding === 'json' ? encodeJson : encodeEnvelope)({
      header: { name, version: '1.0', timestampMs: Date.now(), uuid: randomUUID(), correlationId },
      identity: { ...this.identity, instance },
      tags: this.settings.tags,
      ...body,
    });
  }

  fits(message: Outgoing, encoding = this.encoding): boolean {
    return this.encode(message, encoding).length <= this.bus.maxPayloadBytes;
  }

  /** `tail` is the topic from its class on. */
  async publish(tail: string, message: Outgoing, options?: PublishOptions): Promise<void> {
    await this.bus.publish(this.topics.of(message.instance, tail), this.encode(message), options);
  }
}
