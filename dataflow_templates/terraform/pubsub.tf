resource "google_pubsub_topic" "events" {
  name       = "memobeam-events"
  depends_on = [google_project_service.api]
}

# It has no dead-letter policy, which Dataflow does not support: memobeam publishes dead letters itself.
resource "google_pubsub_subscription" "events" {
  name                 = "memobeam-events"
  topic                = google_pubsub_topic.events.id
  ack_deadline_seconds = 60

  expiration_policy {
    ttl = ""
  }
}

resource "google_pubsub_topic" "output" {
  for_each   = toset(["dead-letters", "changes"])
  name       = "memobeam-${each.key}"
  depends_on = [google_project_service.api]

  # So that a subscription that you add later can seek back.
  message_retention_duration = "604800s"
}

data "google_storage_project_service_account" "storage" {
  depends_on = [google_project_service.api]
}

resource "google_pubsub_topic_iam_member" "storage_notifies" {
  topic  = google_pubsub_topic.events.id
  role   = "roles/pubsub.publisher"
  member = "serviceAccount:${data.google_storage_project_service_account.storage.email_address}"
}

resource "google_storage_notification" "documents" {
  bucket         = google_storage_bucket.documents.name
  topic          = google_pubsub_topic.events.id
  event_types    = ["OBJECT_FINALIZE", "OBJECT_DELETE", "OBJECT_ARCHIVE"]
  payload_format = "JSON_API_V1"
  depends_on     = [google_pubsub_topic_iam_member.storage_notifies]
}
