"""Real servers, faulty links and a real Redisson for the tests to stand on."""
