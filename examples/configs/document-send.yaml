# printf 'one\ntwo\nthree\n' | sluice send outbox --lines
serviceName: outbox
serviceType: DOCUMENT_SEND
config:
  application:
    amqpServerConnection:
      connectionUrl: $SLUICE_AMQP_URL
    targetName: documents
    batchSize: 5
