# Usage: ruby sidekiq_jobs.rb URL TENANT. The worker is the sidekiq command, with this file as its application.
require "sidekiq"
require "sidekiq/api"

class Work
  include Sidekiq::Worker

  def perform(owner, number)
    Sidekiq.redis { |redis| redis.rpush("results", "#{ENV.fetch("TENANT")} did #{owner}'s #{number}") }
  end
end

Sidekiq.options[:poll_interval_average] = 0.2
return if Sidekiq.server?

ENV["REDIS_URL"], ENV["TENANT"] = ARGV
tenant = ARGV[1]
worker = spawn("sidekiq", "-r", File.expand_path(__FILE__), "-c", "2")
begin
  19.times { |number| Work.perform_async(tenant, number) }
  Work.perform_in(0.3, tenant, 19)
  results = Array.new(20) { Sidekiq.redis { |redis| redis.blpop("results", timeout: 30) }.last }
  raise "wrong results: #{results}" unless results.sort == Array.new(20) { |n| "#{tenant} did #{tenant}'s #{n}" }.sort
  raise "a neighbour's worker shows" unless Sidekiq::ProcessSet.new.size == 1
  Sidekiq.redis { |redis| redis.set("done", tenant) }
ensure
  Process.kill("KILL", worker)
end
