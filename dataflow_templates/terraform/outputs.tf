output "config" {
  description = "These sections of memobeam.toml. Add a name above them, and your steps below."
  value       = <<-TOML
    [source]
    path = "gs://${google_storage_bucket.documents.name}/"

    [store]
    url = "firestore://${var.project}/main"

    [target]
    url = "firestore://${var.project}/${var.collection}"

    [stream]
    subscription = "${google_pubsub_subscription.events.id}"
    dead_letter_topic = "${google_pubsub_topic.output["dead-letters"].id}"

    [changes]
    topic = "${google_pubsub_topic.output["changes"].id}"

    [dataflow]
    project = "${var.project}"
    region = "${var.region}"
    bucket = "${google_storage_bucket.work.name}"
    service_account = "${google_service_account.worker.email}"

    [dataflow.secrets]
    ${local.secret_lines}
  TOML
}

locals {
  secret_lines = join("\n", [
    for name, secret in google_secret_manager_secret.key : "${name} = \"${secret.id}/versions/latest\""
  ])
}
